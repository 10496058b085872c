// The plain pipelines of pipeline_workloads.py through the C++ API.  Usage: pipeline_bench FILES_FOLDER

#include <benchmark/benchmark.h>

#include "runnel/api/core.h"
#include "runnel/api/image.h"
#include "runnel/data/parsing.h"
#include "runnel/data/sources.h"
#include "runnel/runtime/session.h"

using namespace runnel;

namespace {

data::AnyDataset examples(const std::string& path) {
  const auto parse = [](const Operand<std::string>& record) {
    const auto parsed = data::parse_single_example(record, {{"dense", data::FixedLength<float>{{16}}},
                                                            {"ids", data::FixedLength<int64_t>{{8}}},
                                                            {"label", data::FixedLength<int64_t>{}},
                                                            {"name", data::FixedLength<std::string>{}}});
    return std::tuple{parsed.dense("dense"), parsed.dense("ids"), parsed.dense("label"), parsed.dense("name")};
  };
  return data::tfrecords(path).map(parse).shuffle(10'000).batch(256).prefetch();
}

data::AnyDataset rows(const std::string& path) {
  std::vector<DType> types(8, DType::float32);
  types.insert(types.end(), {DType::int64, DType::int64, DType::int64, DType::string});
  return data::csv_rows(path, types, {.header = false}).batch(256).prefetch();
}

data::AnyDataset images(const std::string& path) {
  const auto prepare = [](const Operand<std::string>& jpeg) {
    const auto crop = slice(image::decode_jpeg(jpeg, {.channels = 3}), {30, 60, 0}, {320, 380, 3});
    return squeeze(image::resize_bilinear(expand_dims(crop, 0), {224, 224}, {.half_pixel_centers = true}));
  };
  return data::tfrecords(path).map(prepare).batch(32).prefetch();
}

void time_eager(benchmark::State& state, const data::AnyDataset& dataset) {
  for ([[maybe_unused]] const auto pass : state) {
    for (const auto& batch : dataset) benchmark::DoNotOptimize(batch[0].tensor().data());
  }
}

void time_graph(benchmark::State& state, const data::AnyDataset& dataset) {
  Graph graph;
  const data::AnyIterator iterator = dataset.iterator(graph);
  const Operation start = iterator.initializer();
  const AnyOperand first = iterator.next()[0];
  Session session(graph);
  for ([[maybe_unused]] const auto pass : state) {
    session.run({}, start);
    try {
      while (true) benchmark::DoNotOptimize(session.run({}, first).data());
    } catch (const OutOfRange&) {
      continue;
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  if (argc != 2) throw InvalidArgument("give the folder `files` that pipeline_workloads.py wrote");
  const std::string folder = argv[1];
  const std::pair<std::string, data::AnyDataset> pipelines[] = {
      {"tfrecord", examples(folder + "/tfrecord")}, {"csv", rows(folder + "/csv")}, {"jpeg", images(folder + "/jpeg")}};
  for (const auto& [name, dataset] : pipelines) {
    for (const auto& [suffix, time] : {std::pair{"/eager", &time_eager}, {"/graph", &time_graph}}) {
      benchmark::RegisterBenchmark((name + suffix).c_str(), time, dataset)
          ->UseRealTime()
          ->Unit(benchmark::kMillisecond);
    }
  }
  benchmark::RunSpecifiedBenchmarks();
} catch (const std::exception& error) {
  fmt::print(stderr, "pipeline_bench: {}\n", error.what());
  return 1;
}
