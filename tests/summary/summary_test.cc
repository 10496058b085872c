#include <gmock/gmock.h>

#include <cstdio>

#include "runnel/base/file.h"
#include "runnel/formats/graph_def.h"
#include "runnel/graph/control_flow.h"
#include "runnel/graph/sources.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/session.h"
#include "runnel/summary/accumulator.h"
#include "runnel/summary/summaries.h"
#include "runnel/summary/writer.h"
#include "support/errors.h"
#include "support/tensor_testing.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Key;
using testing::SizeIs;

std::vector<std::string> tags_of(const Tensor& summary) { return summary_tags(summary.item<std::string>()); }

std::vector<int64_t> steps_of(const summary::Run& run, const std::string& tag) {
  std::vector<int64_t> steps;
  for (const auto& point : run.scalars.at(tag)) steps.push_back(point.step);
  return steps;
}

void summarize_every_way(const AnyOperand& images) {
  const Scope scope = images.scope();
  summary::scalar("rate", constant(scope, 0.5));
  summary::histogram("pixels", images);
  summary::image("input", images, {.max_outputs = 1});
  summary::audio("beep", constant(scope, zeros<float>({1, 8})), 8000);
  summary::text("note", constant(scope, "hello"));
  summary::tensor("whole", images, {.description = "All of it."});
  summary::scalar("private", constant(scope, 1), {.collection = ""});
}

const auto every_tag = ElementsAre("rate", "pixels", "input/image", "beep/audio/0", "note", "whole");

TEST(Summaries, MergeAllFindsThoseOfAGraph) {
  Graph graph;
  const VariableStore store(graph);
  const auto images = placeholder<float>(graph, "images", {-1, 2, 2, 1});
  summarize_every_way(images);
  EXPECT_THAT(tags_of(Session(graph).run({{images, zeros<float>({4, 2, 2, 1})}}, summary::merge_all(graph))),
              every_tag);
}

TEST(Summaries, AGraphNumbersARepeatedTagAndLeavesOutThoseInBranches) {
  Graph graph;
  const VariableStore store(graph);
  const auto x = constant(graph, 1.0F);
  for (int i = 0; i < 3; ++i) summary::scalar("x", x);
  summary::scalar("x", x, {.collection = "evaluation"});
  const auto branch = [&] { return summary::scalar("inner", x); };
  const auto inner = cond(constant(graph, true), branch, branch);
  Session session(graph);
  EXPECT_THAT(tags_of(session.run({}, summary::merge_all(graph))), ElementsAre("x", "x_1", "x_2"));
  EXPECT_THAT(tags_of(session.run({}, summary::merge({summary::merge_all(graph, "evaluation"), inner}))),
              ElementsAre("x", "inner"));
}

TEST(Summaries, EagerlyMergeAllGivesTheLatestOfEachSinceItsLastCall) {
  Eager eager;
  EXPECT_THAT(tags_of(summary::merge_all(eager).tensor()), IsEmpty());
  const VariableStore store(eager);
  for (int i = 0; i < 2; ++i) summarize_every_way(constant(eager, zeros<float>({4, 2, 2, 1})));
  EXPECT_THAT(tags_of(summary::merge_all(eager).tensor()), every_tag);
  EXPECT_THAT(tags_of(summary::merge_all(eager).tensor()), IsEmpty());
}

TEST(Writer, LogsHostValuesOperandsVariablesAndGraphs) {
  const TempFolder folder;
  Eager eager;
  Graph graph;
  const auto symbolic = placeholder<float>(graph, "x");
  const summary::Writer writer(folder.path());
  writer.scalar("loss", 0.25, 1);
  writer.scalar("loss", constant(eager, 2), 2);
  writer.scalar("loss", Variable<float>(constant(eager, 3.0F)), 3);
  writer.histogram("weights", std::vector{1.0F, 2.0F, 6.0F}, 1);
  writer.image("input", zeros<uint8_t>({5, 2, 3, 4}), 1, 2);
  writer.audio("beep", zeros<float>({1, 8, 2}), 8000, 1);
  writer.text("note", "hello", 1);
  writer.tensor("table", {{1, 2}, {3, 4}}, 1);
  writer.add(Session(graph).run({{symbolic, scalar(4.0F)}}, summary::scalar("loss", symbolic)), 4);
  writer.graph(graph);
  expect_throws([&] { writer.scalar("loss", symbolic, 5); }, "has no value to log");
  expect_throws([&] { writer.add("\xff", 5); }, "not a serialized Summary");

  const summary::Run run = summary::Accumulator(folder.path()).run();
  EXPECT_THAT(steps_of(run, "loss"), ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(run.scalars.at("loss")[0].value, 0.25);
  EXPECT_EQ(run.scalars.at("loss")[2].value, 3);
  EXPECT_EQ(run.histograms.at("weights")[0].value.sum, 9);
  EXPECT_THAT(run.images, ElementsAre(Key("input/image/0"), Key("input/image/1")));
  EXPECT_EQ(run.audio.at("beep/audio/0")[0].value.channels, 2);
  EXPECT_EQ(run.metadata.at("note").plugin, "text");
  expect_near(run.tensors.at("table")[0].value, constant({{1, 2}, {3, 4}}).tensor());
  EXPECT_EQ(run.graph, export_graph_def(graph));
  EXPECT_TRUE(run.start_time);
}

TEST(Writer, ThoseOfOneFolderShareAFileWhileItLasts) {
  const TempFolder folder;
  std::string first_path;
  {
    const summary::Writer first(folder / "run");
    first_path = first.path();
    EXPECT_EQ(summary::Writer(folder / "run/../run/").path(), first_path);
    EXPECT_NE(summary::Writer(folder / "other").path(), first_path);
  }
  const summary::Writer later(folder / "run");
  EXPECT_NE(later.path(), first_path);
  std::remove(later.path().c_str());
  EXPECT_TRUE(file_exists(summary::Writer(folder / "run").path()));
}

TEST(Accumulator, FollowsARunThroughARestart) {
  const TempFolder folder;
  summary::Accumulator accumulator(folder / "run");
  {
    const summary::Writer crashed(folder / "run");
    for (const int step : {1, 2, 3, 4}) crashed.scalar("loss", 1, step);
  }
  accumulator.reload();
  EXPECT_THAT(steps_of(accumulator.run(), "loss"), ElementsAre(1, 2, 3, 4));
  const summary::Writer resumed(folder / "run");
  resumed.session_log({.status = SessionLog::Status::start}, 3);
  resumed.scalar("loss", 1, 3);
  accumulator.reload();
  EXPECT_THAT(steps_of(accumulator.run(), "loss"), ElementsAre(1, 2, 3));
  EXPECT_THAT(steps_of(summary::Accumulator(folder / "run", {.drop_restarted_steps = false}).run(), "loss"), SizeIs(5));
}

TEST(Accumulator, KeepsAnEvenSampleAndTheLatest) {
  const TempFolder folder;
  const summary::Writer writer(folder.path());
  for (int step = 0; step < 1000; ++step) writer.scalar("loss", step, step);
  const std::vector<int64_t> steps = steps_of(summary::Accumulator(writer.path(), {.max_scalars = 100}).run(), "loss");
  ASSERT_THAT(steps, SizeIs(100));
  EXPECT_TRUE(std::ranges::is_sorted(steps));
  EXPECT_EQ(steps.back(), 999);
  EXPECT_NEAR(static_cast<double>(steps[50]), 500, 200);
}

TEST(Accumulator, ReadsScalarsThatAreTensorsAndOtherKindsOfEvent) {
  const TempFolder folder;
  const summary::Writer writer(folder.path());
  writer.tensor("loss", 0.5F, 1, {.plugin = "scalars"});
  writer.tensor("loss", 2, 2);
  writer.write({.kind = Event::Kind::run_metadata, .content = bytes_field(1, "step1") + bytes_field(2, "times")});
  writer.write({.kind = Event::Kind::meta_graph, .content = "meta"});
  writer.write({.kind = Event::Kind::summary, .content = "\xff"});
  const summary::Run run = summary::Accumulator(folder.path()).run();
  EXPECT_EQ(run.scalars.at("loss").at(1).value, 2);
  EXPECT_EQ(run.run_metadata.at("step1"), "times");
  EXPECT_EQ(run.meta_graph, "meta");
  EXPECT_THAT(run.damage, SizeIs(1));
}

TEST(Multiplexer, FindsRunsAsTheyAppear) {
  const TempFolder folder;
  summary::Writer(folder.path()).scalar("loss", 1, 1);
  summary::Writer(folder / "a/train").scalar("loss", 1, 2);
  summary::Multiplexer runs;
  runs.add_runs_under(folder.path() + "/");
  runs.add_runs_under(folder / "later", "old");
  runs.add_run("named", folder / "a/train");
  EXPECT_THAT(runs.names(), ElementsAre(".", "a/train", "named"));
  summary::Writer(folder / "later/x").scalar("loss", 1, 3);
  summary::Writer(folder / "a/train").scalar("loss", 1, 4);
  runs.reload();
  EXPECT_THAT(runs.names(), ElementsAre(".", "a/train", "later/x", "named", "old/x"));
  EXPECT_THAT(steps_of(runs.run("a/train"), "loss"), ElementsAre(2, 4));
  expect_throws<NotFound>([&] { runs.run("b"); }, "The runs are: ., a/train");
}

}  // namespace
}  // namespace runnel
