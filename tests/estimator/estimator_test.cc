#include "runnel/learn/estimator.h"

#include <gmock/gmock.h>

#include "estimator/line_fitting.h"
#include "runnel/graph/operators.h"
#include "runnel/graph/reductions.h"
#include "runnel/metrics/metrics.h"
#include "runnel/train/gradient_clipping.h"
#include "runnel/train/pretrained.h"
#include "support/errors.h"
#include "support/tensor_testing.h"
#include "support/test_files.h"

namespace runnel::learn {
namespace {

using testing::ElementsAre;
using testing::Key;
using Operands = std::vector<AnyOperand>;

const EstimatorOptions quiet{.seed = 1, .quiet = true};

Layer gain(const std::string& name, float initial) {
  return dense(1, {.use_bias = false, .kernel_initializer = init::constant(initial), .name = name});
}

TEST(Estimator, TakesTheStepsOfGradientDescent) {
  Estimator model(line(), quiet);
  const History history = model.train(doubling(), {.epochs = 2});
  double w = 0;
  for (const Scores& epoch : history.epochs) {
    double total = 0;
    for (const auto& [mean_square, count] : {std::pair{2.5, 2}, {12.5, 2}, {25, 1}}) {
      total += count * mean_square * (w - 2) * (w - 2);
      w -= 0.01 * 2 * mean_square * (w - 2);
    }
    EXPECT_NEAR(epoch["loss"], total / 5, 1e-4);
  }
  EXPECT_NEAR(slope_of(model), w, 1e-6);
  EXPECT_EQ(history["loss"].size(), 2);
  EXPECT_EQ(model.step(), 6);
  EXPECT_EQ(model.epoch(), 2);
  EXPECT_NEAR(model.evaluate(doubling())["loss"], 11 * (w - 2) * (w - 2), 1e-4);
  EXPECT_NEAR(model.infer(tensor<float>({{10}})).item<float>(), 10 * w, 1e-5);
  expect_near(model.infer(doubling()), tensor<float>({w, 2 * w, 3 * w, 4 * w, 5 * w}, {5, 1}));
  expect_throws<NotFound>([&] { history["accuracy"]; }, "There are: loss");
}

int node_count(Estimator& model) { return dynamic_cast<Graph&>(model.store().scope().environment()).node_count(); }

TEST(Estimator, LaterCallsGoOnWithoutBuilding) {
  const data::AnyDataset batches = doubling();
  Estimator whole(line(), quiet);
  whole.train(batches, {.steps = 7});
  Estimator parts(line(), quiet);
  const auto use = [&](int64_t steps, int64_t rows) {
    parts.train(batches, {.steps = steps});
    parts.evaluate(batches);
    parts.infer(zeros<float>({rows, 1}));
    return node_count(parts);
  };
  const int nodes = use(2, 1);
  EXPECT_EQ(use(5, 9), nodes);
  EXPECT_EQ(slope_of(parts), slope_of(whole));
}

TEST(Estimator, DoesNotGrowWithNewDatasetsSavesOrLoads) {
  const TempFolder folder;
  Estimator model({.network = gain("w", 3), .loss = mean_squared_error()}, quiet);
  const auto use = [&](float x) {
    const auto batches = data::from_slices<float>(tensor<float>({{x}, {x}}))
                             .map([](Operand<float> row) { return row + 1.0F; })
                             .batch(1)
                             .prefetch();
    expect_near(model.infer(batches), tensor<float>({{3 * (x + 1)}, {3 * (x + 1)}}));
    EXPECT_EQ(model.evaluate(batches)["loss"], 4 * (x + 1) * (x + 1));
    model.load(model.save(folder / "weights"));
    return node_count(model);
  };
  const int nodes = use(1);
  EXPECT_EQ(use(2), nodes);
}

TEST(Estimator, ADatasetMayUseItsVariablesAndLayersAndKeepACache) {
  const Layer triple = gain("w", 3);
  Estimator model({.network = triple, .inputs = {{"x", DType::float32, {-1, 1}}}}, quiet);
  model.set_weight("w/kernel", tensor<float>({{2}}));
  const auto ones = data::from_tensors({tensor<float>({{1}})});
  const AnyVariable kernel = model.variable("w/kernel");
  EXPECT_EQ(model.infer(ones.map([&](const Operands& x) { return Operands{x[0] * kernel.read()}; })).item<float>(), 4);
  const auto cached = ones.map([&](const Operands& x) { return Operands{triple(x[0])}; }).cache();
  EXPECT_EQ(model.infer(cached).item<float>(), 4);
  model.set_weight("w/kernel", tensor<float>({{5}}));
  EXPECT_EQ(model.infer(cached).item<float>(), 10);
}

TEST(Estimator, ASeedFixesTrainingWhateverCameBefore) {
  const auto trained = [](int64_t seed, bool evaluates_first) {
    Model noisy = line();
    noisy.network = dropout(0.5) >> noisy.network;
    Estimator model(noisy, {.seed = seed, .quiet = true});
    const auto shuffled = doubling().unbatch().shuffle(5).batch(1);
    if (evaluates_first) model.evaluate(shuffled);
    model.train(shuffled, {.epochs = 3});
    return slope_of(model);
  };
  EXPECT_EQ(trained(1, false), trained(1, true));
  EXPECT_NE(trained(1, false), trained(2, false));
}

TEST(StopCriteria, EachEndsTraining) {
  Estimator model(line(), quiet);
  const data::AnyDataset batches = doubling();
  EXPECT_EQ(model.train(batches).steps, 3);
  const History by_steps = model.train(batches, {.epochs = 9, .steps = 4});
  EXPECT_EQ(by_steps.reason, StopReason::steps);
  EXPECT_EQ(by_steps.epochs.size(), 2);
  EXPECT_EQ(model.train(batches, {.steps = 9, .restart_counting = false}).steps, 2);
  EXPECT_EQ(model.epoch(), 3);
  EXPECT_EQ(model.train(batches, {.epochs = 3, .restart_counting = false}).steps, 0);
  EXPECT_EQ(model.train(batches.repeat(), {.seconds = 0.01}).reason, StopReason::seconds);

  // Each step halves the error, so the losses are 4, 1, 1/4, 1/16 and so on.
  const auto halving = data::from_tensors({tensor<float>({{1}}), tensor<float>({{2}})}).repeat();
  const History settled = Estimator(line(0.25), quiet).train(halving, {.loss_change = 0.5, .steady_steps = 2});
  EXPECT_EQ(settled.reason, StopReason::converged);
  EXPECT_EQ(settled.steps, 5);
  EXPECT_EQ(Estimator(line(0.25), quiet).train(halving, {.relative_loss_change = 0.8}).steps, 11);
  EXPECT_EQ(Estimator(line(0.25), quiet).train(halving, {.steps = 15, .relative_loss_change = 0.7}).steps, 15);
}

TEST(Model, HasSeveralInputsOutputsAndWeights) {
  Estimator model({.network = parallel({gain("a", 1), gain("b", 3)}),
                   .loss = loss_per_output({mean_squared_error(), mean_absolute_error()}, {1, 10}),
                   .metrics = {metrics::Mean("first"), {metrics::Mean("second"), 1}},
                   .inputs = {{"left"}, {"right"}},
                   .outputs = {"same", "tripled"}},
                  quiet);
  const Tensor x = tensor<float>({{1}, {2}});
  const Tensor zero = zeros<float>({2, 1});
  const Scores plain = model.evaluate(data::from_tensors({x, x, zero, zero}));
  EXPECT_EQ(plain["loss"], 2.5 + 10 * 4.5);
  const Scores weighted = model.evaluate(data::from_tensors({x, x, zero, zero, tensor<float>({2, 0})}));
  EXPECT_EQ(to_string(weighted), "loss 31.00  first 1.000  second 3.000");
  expect_near(model.infer({x, x})[1], tensor<float>({{3}, {6}}));

  const TempFolder folder;
  model.export_saved_model(folder / "model");
  expect_near(SavedModel(folder / "model").run({{"left", zero}, {"right", x}})["tripled"], tensor<float>({{3}, {6}}));
  expect_throws([&] { model.infer(x); }, "has 2 inputs, but was given 1");
  expect_throws<FailedPrecondition>([&] { model.train(data::from_tensors({x, x, zero, zero})); }, "an `optimizer`");
}

TEST(Model, WithNoTargetsLearnsItsInputs) {
  Estimator model(line(0.1), quiet);
  model.train(data::from_tensors({tensor<float>({{1}, {2}})}), {.epochs = 30});
  EXPECT_NEAR(slope_of(model), 1, 1e-5);
}

TEST(Model, AddsRegularizersAndClips) {
  const auto squares = [](const AnyOperand& w) { return math::reduce_sum(w * w); };
  Estimator model({.network = dense(1, {.kernel_initializer = init::constant(2), .kernel_regularizer = squares}),
                   .loss = mean_squared_error(),
                   .optimizer = train::SGD(0.1).with(train::clip_by_value(-1, 1))},
                  quiet);
  EXPECT_EQ(model.evaluate(doubling())["loss"], 4);
  model.train(doubling(), {.steps = 1});
  EXPECT_FLOAT_EQ(slope_of(model), 1.9F);
}

TEST(Model, UpdatesBatchNormOnlyInTraining) {
  Model normalized = line();
  normalized.network = batch_norm({.momentum = 0.5}) >> normalized.network;
  Estimator model(normalized, quiet);
  model.evaluate(doubling());
  model.train(doubling());
  model.evaluate(doubling());
  EXPECT_EQ(model.weight("batch_norm/moving_mean").item<float>(), 1.5 / 8 + 3.5 / 4 + 5.0 / 2);
}

TEST(Model, ItsOwnStepMayHaveTwoOptimizers) {
  const Layer follower = gain("follower", 0);
  const Layer leader = gain("leader", 0);
  const auto step = [&](const Operands& batch, Mode /*mode*/) -> StepResult {
    const Scope scope = batch[0].scope();
    const AnyOperand one = constant<float>(scope, {{1}});
    const AnyOperand lead = mean_squared_error()(leader(one), one);  // It needs no batch.
    const AnyOperand follow = mean_squared_error()(follower(batch[0]), leader(batch[0]));
    const VariableStore& store = *VariableStore::current(scope);
    return {.loss = follow,
            .updates = {train::SGD(0.25).minimize(lead, store.trainable("leader")),
                        train::SGD(0.01).minimize(follow, store.trainable("follower"))},
            .scores = {{"lead", lead}}};
  };
  Estimator model({.network = follower, .step = step}, quiet);
  EXPECT_EQ(model.train(doubling())["lead"][0], (2 * 1 + 2 * 0.25 + 0.0625) / 5);
  EXPECT_EQ(model.step(), 3);
  EXPECT_EQ(model.evaluate(doubling())["lead"], 1.0 / 64);
  EXPECT_EQ(model.weight("leader/kernel").item<float>(), 0.875);
  EXPECT_GT(model.infer(tensor<float>({{1}})).item<float>(), 0);
}

TEST(Estimator, FineTunesALoadedModel) {
  const TempFolder folder;
  Estimator({.network = gain("base", 4), .inputs = {{"x", DType::float32, {-1, 1}}}})
      .export_saved_model(folder / "base");
  train::Pretrained base(folder / "base");
  const Layer features = [&](const AnyOperand& x) { return base.call({{"x", x}}).at("output"); };
  Estimator model(base.store(), base.session(),
                  {.network = features >> gain("head", 0),
                   .loss = mean_squared_error(),
                   .optimizer = train::SGD(0.001),
                   .trains = [](const AnyVariable& variable) { return variable.name().starts_with("head"); }});
  const CapturedLog log;
  model.train(doubling(), {.epochs = 12});
  EXPECT_THAT(log.text, testing::ContainsRegex("Not trainable +1\n"));
  model.export_saved_model(folder / "tuned");
  EXPECT_EQ(model.weight("base/kernel").item<float>(), 4);
  EXPECT_NEAR(SavedModel(folder / "tuned").run({{"input", tensor<float>({{3}})}})["output"].item<float>(), 6, 1e-2);
}

TEST(Estimator, ReadsSetsSavesAndLoadsWeights) {
  const TempFolder folder;
  Model adam = line();
  adam.optimizer = train::Adam(0.1);
  Estimator first(adam, quiet);
  expect_throws<NotFound>([&] { first.weight("dense/kernel"); }, "made at first use");
  first.train(doubling());
  EXPECT_THAT(first.weights(), ElementsAre(Key("dense/kernel")));
  const std::string path = first.save(folder / "line");

  Estimator second(adam, quiet);
  second.load(folder.path());
  expect_near(second.infer(tensor<float>({{1}})), first.weight("dense/kernel"));
  first.train(doubling());
  second.train(doubling());
  EXPECT_EQ(slope_of(second), slope_of(first));

  second.set_weight("dense/kernel", tensor<float>({{5}}));
  EXPECT_EQ(second.infer(tensor<float>({{2}})).item<float>(), 10);
  expect_throws([&] { second.set_weight("dense/kernel", scalar(1.0F)); }, "is float32[1, 1], but was given float32[]");
  Estimator other({.network = gain("other", 1), .inputs = {{"x", DType::float32, {-1, 1}}}});
  expect_throws<NotFound>([&] { other.load(path); }, "lacks other/kernel");
  expect_throws<NotFound>([&] { other.load(folder / "none"); }, "there is no checkpoint");
}

TEST(Estimator, InfersSequencesOfAnyLengthWithTwoBuilds) {
  int builds = 0;
  const Layer counted = [&](const AnyOperand& x) { return ++builds, x; };
  Estimator model({.network = counted >> embedding(4, 3)});
  for (int64_t length = 1; length < 6; ++length) {
    EXPECT_EQ(model.infer(zeros<int32_t>({1, length})).shape(), Shape({1, length, 3}));
  }
  EXPECT_EQ(builds, 2);
}

TEST(Estimator, SaysWhatIsWrong) {
  Estimator model(line(), quiet);
  expect_throws([&] { model.train(doubling().repeat(), {.epochs = 1}); }, "never ends");
  expect_throws([&] { model.evaluate(doubling().repeat()); }, "never ends");
  expect_throws([&] { model.train(doubling().take(0)); }, "has no batches");
  expect_throws([&] { model.train(doubling(), {.epochs = -1}); }, "epochs must be 0 or more");
  expect_throws<FailedPrecondition>(
      [&] { model.train(doubling(), {}, {every({.steps = 1}, [&](Training&) { model.train(doubling()); })}); },
      "a hook cannot call `train`");
  expect_throws<FailedPrecondition>([&] { model.infer(doubling(), [&](auto) { model.infer(doubling()); }); },
                                    "while it goes over another");
  Estimator classifier({.network = dense(3), .loss = sparse_softmax_cross_entropy()});
  expect_throws([&] { classifier.evaluate(data::from_tensors({zeros<float>({2, 4})})); }, "a batch has no targets");
  expect_throws<FailedPrecondition>([] { Estimator({}).evaluate(doubling()); }, "needs a loss");
  expect_throws<FailedPrecondition>([] { Estimator({}).export_saved_model("unused"); }, "inputs are not known");
  expect_throws([] { Estimator({.inputs = {{"x", DType::int32}}}).infer(scalar(1.0F)); }, "input 'x' is int32");
  expect_throws([] { Estimator({.metrics = {metrics::Mean(), metrics::Mean()}}); }, "two scores are called 'mean'");
}

}  // namespace
}  // namespace runnel::learn
