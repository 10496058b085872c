#include "runnel/learn/hooks.h"

#include <gmock/gmock.h>

#include "estimator/line_fitting.h"
#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/graph/operators.h"
#include "runnel/graph/reductions.h"
#include "runnel/summary/accumulator.h"
#include "runnel/train/saver.h"
#include "support/errors.h"
#include "support/test_files.h"

namespace runnel::learn {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using Named = std::map<std::string, AnyOperand>;

const EstimatorOptions quiet{.quiet = true};

TEST(Hook, IsCalledInOrderAndFetchesOnlyWhenDue) {
  Estimator model(line(), quiet);
  const Variable<int32_t> computed(model.store().scope(), 0, "computed");
  std::string calls;
  const auto noting = [&](const char* what) {
    return [&, what](Training& training) { calls += fmt::format("{} {}, ", what, training.step()); };
  };
  const auto fetches = [&](Training& training) {
    const ControlDependencies after(computed.scope(), {computed.assign_add(1)});
    return std::vector<AnyOperand>{training.batch()[0] + 0};
  };
  const auto after_step = [&](Training& training, std::span<const Tensor> fetched) {
    calls += fmt::format("saw {}, ", fetched[0].values<float>()[0]);
    if (training.step() == 4) training.request_stop();
  };
  const Hook hook{{.steps = 2}, fetches, noting("begin"), noting("before"), after_step, noting("epoch"), noting("end")};
  EXPECT_EQ(model.train(doubling(), {.epochs = 5}, {hook}).reason, StopReason::requested);
  EXPECT_EQ(calls, "begin 0, before 1, saw 3, epoch 3, before 3, saw 1, end 4, ");
  EXPECT_EQ(model.weight("computed").item<int32_t>(), 2);
}

TEST(Trigger, CountsStepsSecondsOrEpochs) {
  const auto steps_due = [](Trigger trigger) {
    std::vector<int64_t> steps;
    const Hook hook = every(trigger, [&](Training& training) { steps.push_back(training.step()); });
    Estimator(line(), quiet).train(doubling(), {.epochs = 4}, {hook});
    return steps;
  };
  EXPECT_THAT(steps_due({}), ElementsAre());
  EXPECT_THAT(steps_due({.steps = 5}), ElementsAre(5, 10));
  EXPECT_THAT(steps_due({.epochs = 2}), ElementsAre(6, 12));
  EXPECT_THAT(steps_due({.seconds = 1e6}), ElementsAre());
  EXPECT_THAT(steps_due({.seconds = 1e-12}), testing::SizeIs(testing::Ge(4)));
  expect_throws([&] { steps_due({.steps = -1}); }, "0 or more");
}

TEST(Hooks, LogWhatTheyWatch) {
  const TempFolder folder;
  const CapturedLog log;
  const auto input = [](Training& training) { return Named{{"x", training.batch()[0]}}; };
  Estimator(line(0), {.folder = folder / "my run", .quiet = true})
      .train(doubling(), {},
             {tensorboard_hint({.port = 7000}), loss_logger({.steps = 2}), tensor_logger(input, {.steps = 3}),
              step_rate_logger({.steps = 3}), timeline(folder / "traces", {.steps = 2})});
  EXPECT_THAT(log.text, testing::MatchesRegex("To see the curves: tensorboard --logdir '.*/my run' --host localhost "
                                              "--port 7000\nstep 2: loss 50.00\nstep 3: x is float32.1, 1. .5.\n"
                                              "step 3: [0-9.]+ steps/s\n"));
  EXPECT_THAT(list_folder(folder / "traces"), ElementsAre("timeline-2.json"));
  EXPECT_THAT(read_file(folder / "traces/timeline-2.json"), HasSubstr("IteratorGetNext"));
}

TEST(Hooks, EvaluateAndStopEarly) {
  // As the slope goes from 0 to 2, it passes the 1.3 of this data in the second epoch.
  const auto other = data::from_tensors({tensor<float>({{1}}), tensor<float>({{1.3}})});
  Estimator model(line(0.005), quiet);
  const History history = model.train(doubling(), {.epochs = 20}, {evaluator(other), early_stopping({.patience = 1})});
  const std::vector<double> losses = history["val_loss"];
  EXPECT_EQ(losses.end() - std::ranges::min_element(losses), 3);
  EXPECT_EQ(losses.back(), model.evaluate(other)["loss"]);
  EXPECT_EQ(model.train(doubling(), {.steps = 1}, {evaluator(other)})["val_loss"].size(), 1);
}

TEST(Hooks, StopEarlyOnAScoreThatSomeEpochsLack) {
  const CapturedLog log;
  Estimator model(line(0), quiet);
  const History history =
      model.train(doubling(), {.epochs = 20}, {evaluator(doubling(), {.every = {.epochs = 2}}), early_stopping()});
  EXPECT_EQ(history.epochs.size(), 4);
  EXPECT_EQ(log.text, "Early stopping has no score 'val_loss' yet. There are: loss.\n");
}

TEST(Training, ShowsTheLayersAndEachEpoch) {
  const CapturedLog log;
  Estimator(line(0)).train(doubling(), {.epochs = 2}, {evaluator(doubling(), {.every = {.steps = 4, .epochs = 1}})});
  EXPECT_THAT(log.text, ContainsRegex("^Layer +Output +Parameters\n-+\ndense +.\\?, 1. +1\n"));
  EXPECT_THAT(log.text, HasSubstr("step 4: val_loss 44.00\n"));
  EXPECT_THAT(log.text, ContainsRegex("epoch 2/2  3/3  [0-9.]+ s  loss 44.00  val_loss 44.00\n$"));
}

TEST(Training, WritesCurvesAndAGraphWithoutTheData) {
  const TempFolder folder;
  Model model = line(0.01 * train::exponential_decay(1, 0.5));
  model.network = histogram_summary("inputs") >> model.network;
  const Tensor large = zeros<float>({100'000, 1});
  Estimator(model, {.folder = folder.path(), .quiet = true, .checkpoints = {}, .summaries = {.steps = 2}})
      .train(data::from_slices({large, large}).batch(25'000), {}, {checkpoint_saver({.steps = 3})});
  const summary::Run run = summary::Accumulator(folder.path()).run();
  using testing::Key;
  EXPECT_THAT(run.scalars, ElementsAre(Key("epoch/loss"), Key("learning_rate"), Key("loss"), Key("steps_per_second")));
  EXPECT_FLOAT_EQ(run.scalars.at("learning_rate").at(1).value, 0.01 / 8);
  EXPECT_EQ(run.histograms.at("inputs").size(), 2);
  EXPECT_THAT(run.graph, HasSubstr("training/dense/linear/MatMul"));
  EXPECT_LT(run.graph.size(), large.byte_size());
  EXPECT_THAT(train::list_checkpoints(folder.path()), ElementsAre(folder / "model-3", folder / "model-4"));
}

TEST(Hooks, SaveSummariesAndSeeTheOutputs) {
  const TempFolder folder;
  const CapturedLog log;
  const auto largest = [](Training& training) { return Named{{"largest", math::reduce_max(training.outputs()[0])}}; };
  Estimator(line(0.1), {.folder = folder.path(), .quiet = true, .summaries = {}})
      .train(doubling(), {.steps = 2}, {summary_saver({.steps = 2}), tensor_logger(largest, {.steps = 2})});
  EXPECT_THAT(log.text, HasSubstr("step 2: largest is float32[] {4}"));  // The first step takes the slope to 1.
  EXPECT_EQ(summary::Accumulator(folder.path()).run().scalars.at("loss").at(0).step, 2);
}

TEST(NonFinite, ALossStopsTrainingAndSpoilsNoCheckpoint) {
  const auto batches = data::from_slices({tensor<float>({1, 2, NAN, 4}, {4, 1})}).batch(1);
  for (const OnNonFinite action : {OnNonFinite::fail, OnNonFinite::stop, OnNonFinite::go_on}) {
    const TempFolder folder;
    Estimator model(line(),
                    {.folder = folder.path(), .quiet = true, .checkpoints = {.steps = 1}, .on_non_finite = action});
    if (action == OnNonFinite::fail) {
      expect_throws([&] { model.train(batches); }, "nan at step 3");
    } else {
      EXPECT_EQ(model.train(batches).reason, action == OnNonFinite::stop ? StopReason::non_finite : StopReason::epochs);
    }
    EXPECT_EQ(train::latest_checkpoint(folder.path()), folder / "model-2");
  }
  const auto input = [](Training& training) { return Named{{"x", training.batch()[0]}}; };
  Estimator model(line(), {.quiet = true, .on_non_finite = OnNonFinite::go_on});
  expect_throws([&] { model.train(batches, {}, {nan_checker(input)}); }, "'x' holds a NaN or an infinity at step 3");
}

TEST(NonFinite, WeightsAreNotSavedThoughTheLossWasFinite) {
  const TempFolder folder;
  Estimator model(line(3e38), {.folder = folder.path(), .quiet = true});
  expect_throws([&] { model.train(doubling(), {.steps = 1}); }, "variable 'dense/kernel' is not finite at step 1");
  EXPECT_FALSE(train::latest_checkpoint(folder.path()));
}

}  // namespace
}  // namespace runnel::learn
