// random_graphs FOLDER FIRST_SEED COUNT   writes SEED.pb, and SEED.RUN.NAME.npy for each input and output of three runs

#include "program.h"
#include "reliability/random_program.h"
#include "runnel/base/file.h"
#include "runnel/formats/graph_def.h"
#include "runnel/formats/npy.h"
#include "runnel/runtime/session.h"

namespace runnel {
namespace {

void write_program(const std::string& prefix, uint64_t seed) {
  constexpr int runs = 3;
  const RandomGraph traced(seed);
  write_file(prefix + ".pb", {export_graph_def(traced.graph)});
  Session session(traced.graph);
  session.run({}, traced.initialize);
  for (int run = 0; run < runs; ++run) {
    const auto write = [&](Endpoint endpoint, const Tensor& value) {
      write_npy(fmt::format("{}.{}.{}.npy", prefix, run, endpoint.node->name), value);
    };
    std::vector<Feed> feeds;
    for (const Tensor& value : traced.program.inputs(run)) {
      feeds.emplace_back(traced.inputs[feeds.size()], value);
      write(feeds.back().target, value);
    }
    const std::vector<Tensor> outputs = session.run(feeds, traced.outputs);
    for (size_t i = 0; i < outputs.size(); ++i) write(traced.outputs[i], outputs[i]);
  }
}

void write_programs(const Arguments& arguments) {
  const uint64_t first = std::stoull(arguments.at(1));
  for (uint64_t seed = first; seed < first + std::stoull(arguments.at(2)); ++seed) {
    write_program(join_path(arguments[0], std::to_string(seed)), seed);
  }
}

}  // namespace
}  // namespace runnel

int main(int argc, char** argv) { return runnel::run_program(argc, argv, runnel::write_programs); }
