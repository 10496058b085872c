// events fetched|ops|writer FOLDER   logs the same run, at step 7, in one of three ways
// events read FOLDER                 prints what a run holds

#include "program.h"
#include "runnel/formats/graph_def.h"
#include "runnel/graph/sources.h"
#include "runnel/runtime/session.h"
#include "runnel/summary/accumulator.h"
#include "runnel/summary/summaries.h"
#include "runnel/summary/writer.h"

namespace runnel {
namespace {

constexpr int64_t step = 7;
constexpr float sample_rate = 8000;

struct Samples {
  explicit Samples(Scope scope)
      : loss(constant(scope, 0.25F)),
        weights(constant<float>(scope, {-1.5, 0, 0.001, 2, 2, 300})),
        images(constant<float>(scope, {{{{0}, {1}, {2}}, {{3}, {4}, {5}}}})),
        clips(constant<float>(scope, {{0, 0.5, -0.5, 1}})),
        note(constant(scope, "**bold**")),
        table(constant(scope, {{1, 2}, {3, 4}})) {}

  AnyOperand loss;
  AnyOperand weights;
  AnyOperand images;
  AnyOperand clips;
  AnyOperand note;
  AnyOperand table;
};

/// The first generation: a session fetches summaries, and the program writes them.
void log_fetched(const std::string& folder) {
  Graph graph;
  const VariableStore store(graph);
  const Samples samples(graph);
  summary::scalar("loss", samples.loss);
  summary::histogram("weights", samples.weights);
  summary::image("input", samples.images);
  summary::audio("beep", samples.clips, sample_rate);
  summary::text("note", samples.note);
  summary::tensor("table", samples.table);
  const summary::Writer writer(folder);
  writer.graph(graph);
  writer.add(Session(graph).run({}, summary::merge_all(graph)), step);
}

/// The second: ops write through a resource.
void log_with_ops(const std::string& folder) {
  const Scope scope = default_environment();
  const Samples samples(scope);
  const AnyOperand writer = apply_op(scope, "SummaryWriter").outputs[0];
  const AnyOperand at = constant(step);
  const AnyOperand none = constant("");
  Graph graph;
  summary::scalar("loss", Samples(graph).loss);

  apply_op("CreateSummaryFileWriter", {writer, constant(folder), constant(100), constant(100'000), none});
  apply_op("WriteGraphSummary", {writer, at, constant(export_graph_def(graph))});
  apply_op("WriteScalarSummary", {writer, at, constant("loss"), samples.loss});
  apply_op("WriteHistogramSummary", {writer, at, constant("weights"), samples.weights});
  apply_op("WriteImageSummary", {writer, at, constant("input"), samples.images, constant<uint8_t>({0})});
  apply_op("WriteAudioSummary", {writer, at, constant("beep"), samples.clips, constant(sample_rate)});
  apply_op("WriteSummary", {writer, at, samples.table, constant("table"), none});
  apply_op("WriteRawProtoSummary", {writer, at, summary::text("note", samples.note)});
  apply_op("CloseSummaryWriter", {writer});
}

void log_with_writer(const std::string& folder) {
  const Samples samples(default_environment());
  Graph graph;
  summary::scalar("loss", Samples(graph).loss);

  const summary::Writer writer(folder);
  writer.graph(graph);
  writer.scalar("loss", samples.loss, step);
  writer.histogram("weights", samples.weights, step);
  writer.image("input", samples.images, step);
  writer.audio("beep", samples.clips, sample_rate, step);
  writer.text("note", samples.note, step);
  writer.tensor("table", samples.table, step);
}

void print_run(const std::string& folder) {
  const summary::Run run = summary::Accumulator(folder).run();
  const auto print = [](const auto& series, const auto& describe) {
    for (const auto& [tag, points] : series) {
      for (const auto& point : points) fmt::print("{} {} {}\n", tag, point.step, describe(point.value));
    }
  };
  print(run.scalars, [](double value) { return value; });
  print(run.histograms, [](const Histogram& histogram) { return histogram.sum; });
  print(run.audio, [](const EncodedAudio& audio) { return audio.frames; });
  print(run.tensors, [](const Tensor& tensor) { return to_string(tensor.shape()); });
}

void log_or_read(const Arguments& arguments) {
  const std::map<std::string, void (*)(const std::string&)> actions{
      {"fetched", log_fetched}, {"ops", log_with_ops}, {"writer", log_with_writer}, {"read", print_run}};
  actions.at(arguments.at(0))(arguments.at(1));
}

}  // namespace
}  // namespace runnel

int main(int argc, char** argv) { return runnel::run_program(argc, argv, runnel::log_or_read); }
