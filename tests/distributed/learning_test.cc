#include "distributed/job_testing.h"
#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/base/log.h"
#include "runnel/data/sources.h"
#include "runnel/graph/operators.h"
#include "runnel/learn/estimator.h"
#include "runnel/learn/hooks.h"
#include "runnel/learn/layers.h"
#include "runnel/learn/training_record.h"
#include "runnel/metrics/metrics.h"
#include "runnel/train/gradient_clipping.h"
#include "runnel/train/optimizers.h"

namespace runnel::learn {
namespace {

/// Pairs of ids, with classes. With batches of 4, the last step of two or three ranks has one short batch.
data::AnyDataset examples(int64_t count = 25) {
  return data::from_slices({random_tensor<int64_t>({count, 2}, 1, 0, 11), random_tensor<int64_t>({count}, 2, 0, 3)});
}

Model classifier(bool is_sharded = false, Regularizer penalty = {}) {
  return {
      .network = embedding(11, 3, {.regularizer = std::move(penalty), .sharded = is_sharded}) >> flatten() >> dense(3),
      .loss = sparse_softmax_cross_entropy(),
      .optimizer = train::SGD(0.5, {.momentum = 0.9, .lazy = true}).with(train::clip_by_global_norm(0.3)),
      .metrics = {metrics::Accuracy()}};
}

EstimatorOptions alone(std::string folder = {}) { return {.folder = std::move(folder), .seed = 5, .quiet = true}; }

EstimatorOptions together(std::string folder = {}, Distribute how = Distribute::batches) {
  return {.folder = std::move(folder), .seed = 5 + rank(), .quiet = true, .distribute = how};
}

void expect_same_weights(Estimator& model, Estimator& reference) {
  for (const auto& [name, value] : reference.weights()) expect_near(model.weight(name), value, rounding);
}

void expect_same_scores(const Scores& scores, const Scores& reference) {
  for (const auto& [name, value] : reference) expect_near(scores.tensor(name), value, rounding);
}

TEST(Distribute, MatchesOneProcessWithAllTheBatchesAsOne) {
  for (const int64_t count : {25, 3}) {
    Estimator model(classifier(), together());
    Estimator reference(classifier(), alone());
    const data::AnyDataset shuffled = examples(count).shuffle(10);
    const History history = model.train(shuffled.batch(4), {.epochs = 2});
    const History expected = reference.train(shuffled.batch(4 * rank_count()), {.epochs = 2});
    EXPECT_EQ(history.steps, expected.steps);
    expect_same_scores(history.epochs.back(), expected.epochs.back());
    expect_same_weights(model, reference);
    expect_same_scores(model.evaluate(examples().batch(2)), reference.evaluate(examples().batch(25)));
  }
}

TEST(Distribute, LetsRanksWithNoDataOfTheirOwnCountForNothing) {
  Estimator model(classifier(), together({}, Distribute::presharded));
  Estimator reference(classifier(), alone());
  const History history = model.train(examples().take(is_last_rank() ? 25 : 0).batch(4), {.epochs = 2});
  expect_same_scores(history.epochs.back(), reference.train(examples().batch(4), {.epochs = 2}).epochs.back());
  expect_same_weights(model, reference);
}

TEST(Distribute, AveragesTheOptimizersOfAStepOfYourOwn) {
  const Model plain = classifier();
  const auto step = [&](const std::vector<AnyOperand>& batch, Mode /*mode*/) -> StepResult {
    const AnyOperand loss = math::reduce_mean(math::square(plain.network(batch[0]) - 1));
    return {.loss = loss, .updates = {train::Adam(0.1).minimize(loss)}};
  };
  Estimator model({.step = step}, together());
  Estimator reference({.step = step}, alone());
  model.train(examples().batch(4));
  reference.train(examples().batch(4 * rank_count()));
  expect_same_weights(model, reference);
}

TEST(Distribute, DropsOutOtherUnitsOnEachRankButKeepsOneSetOfStatistics) {
  Estimator model({.network = batch_norm({.momentum = 0.5}) >> dropout(0.5),
                   .loss = mean_squared_error(),
                   .optimizer = train::SGD()},
                  together({}, Distribute::presharded));
  std::string kept;
  const Hook watch{.fetches = [](Training& training) { return training.outputs(); },
                   .after_step =
                       [&](Training& /*training*/, std::span<const Tensor> outputs) {
                         for (const float x : outputs[0].values<float>()) kept += x == 0 ? '0' : '1';
                       }};
  const auto own = static_cast<float>(rank());
  const std::vector<float> low(32, own - 1);
  const std::vector<float> high(32, own + 1);
  model.train(data::from_tensors({tensor<float>({low, high})}), {}, {watch});
  EXPECT_EQ(distributed::are_alike(kept), rank_count() == 1);
  const Tensor mean = model.weight("batch_norm/moving_mean");
  EXPECT_NEAR(mean.values<float>()[0], 0.5 * (rank_count() - 1) / 2, 1e-6);
  expect_same_on_all_ranks(mean);
}

TEST(Distribute, StopsEveryRankAtOneStep) {
  Estimator model(classifier(), together());
  const data::AnyDataset endless = examples().batch(4).repeat();
  std::vector<Hook> hooks;
  if (is_last_rank()) hooks.push_back(every({.steps = 3}, &Training::request_stop));
  EXPECT_EQ(model.train(endless, {.steps = 100}, hooks).steps, 3);

  double calls = 0;
  const History timed =
      model.train(endless, {.seconds = 0.02}, {every({.seconds = 0.002}, [&](Training&) { ++calls; })});
  expect_same_on_all_ranks(tensor<double>({static_cast<double>(timed.steps), timed.seconds, calls}));
}

TEST(Distribute, ResumesWhereAnotherNumberOfRanksStopped) {
  const JobFolder folder;
  const data::AnyDataset shuffled = examples(60).shuffle(10);
  const data::AnyDataset wide = shuffled.batch(4 * rank_count());
  if (distributed::is_chief()) Estimator(classifier(), alone(folder / "run")).train(wide, {.steps = 2});
  distributed::barrier();
  Estimator model(classifier(), together(folder / "run"));
  Estimator reference(classifier(), alone());
  model.train(shuffled.batch(4), {.steps = 20});
  reference.train(wide, {.steps = 20});
  expect_same_weights(model, reference);
  const auto is_events = [](const std::string& name) { return name.starts_with("events"); };
  EXPECT_LE(std::ranges::count_if(list_folder(folder / "run"), is_events), 2);
}

TEST(Distribute, ResumesEachRankInItsOwnData) {
  const JobFolder folder;
  const data::AnyDataset own = examples().shard(rank_count(), rank()).shuffle(5).batch(2);
  Estimator(classifier(), together(folder / "run", Distribute::presharded)).train(own, {.steps = 2});
  Estimator model(classifier(), together(folder / "run", Distribute::presharded));
  Estimator reference(classifier(), together({}, Distribute::presharded));
  model.train(own, {.steps = 9});
  reference.train(own, {.steps = 9});
  expect_same_weights(model, reference);

  // A single process cannot use the ranks' places, but has their weights and their count of steps.
  if (!distributed::is_chief()) return;
  Estimator single(classifier(), alone(folder / "run"));
  single.train(examples().shard(1, 0).shuffle(5).batch(2), {.steps = 10});
  EXPECT_EQ(single.step(), 10);
}

TEST(Distribute, TrainsSavesAndResumesAShardedEmbedding) {
  for (const Regularizer& penalty : {Regularizer(), regularizers::l2(0.1)}) {
    const JobFolder folder;
    Estimator(classifier(true, penalty), together(folder / "run")).train(examples().batch(4), {.steps = 2});
    Estimator model(classifier(true, penalty), together(folder / "run"));
    Estimator reference(classifier(false, penalty), alone());
    expect_same_scores(model.train(examples().batch(4), {.steps = 9}).epochs.back(),
                       reference.train(examples().batch(4 * rank_count()), {.steps = 9}).epochs.back());
    Estimator whole(classifier(false, penalty), alone(folder / "run"));
    whole.evaluate(examples().batch(4));
    expect_same_weights(whole, reference);
  }
}

TEST(Distribute, ExportsFromTheChief) {
  const JobFolder folder;
  Estimator model(classifier(), together());
  model.train(examples().batch(4));
  const std::string own = folder / std::to_string(rank());
  model.export_saved_model(own);
  EXPECT_EQ(file_exists(own + "/saved_model.pb"), distributed::is_chief());
}

TEST(Distribute, RefusesModelsThatDifferAndFoldersThatDo) {
  if (rank_count() == 1) GTEST_SKIP() << "it takes two ranks to differ";
  Model wider = classifier();
  wider.network = wider.network >> dense(is_last_rank() ? 4 : 3);
  expect_throws([&] { Estimator(wider, together()).train(examples().batch(4)); }, "the ranks' models differ");

  const TempFolder own;
  Estimator(classifier(), together(own.path())).train(examples().batch(4));
  expect_throws([&] { Estimator(classifier(), together(own.path())).train(examples().batch(4)); },
                "found different checkpoints");
}

TEST(Distribute, RefusesOptionsAndLimitsThatDiffer) {
  if (rank_count() == 1) GTEST_SKIP() << "it takes two ranks to differ";
  const TempFolder own;
  expect_throws([&] { Estimator(classifier(), together(distributed::is_chief() ? own.path() : "")); },
                "rank 0 has a folder where rank 1 has no folder");
  expect_throws([] { Estimator(classifier(), together()).train(examples().batch(4), {.steps = 3 + rank()}); },
                "rank 0 has steps = 3 where rank 1 has steps = 4");
}

TEST(Distribute, NoticesDataThatDoesNotSuitItsKind) {
  if (rank_count() == 1) GTEST_SKIP() << "it takes two ranks to differ";
  const auto warnings_for = [](const data::AnyDataset& batches, Distribute how) {
    std::string warnings;
    set_log_callback([&](LogLevel /*level*/, std::string_view text) { warnings += text; });
    Estimator(classifier(), together({}, how)).train(batches, {.steps = 2});
    set_log_callback({});
    return distributed::broadcast_text(warnings, 0);
  };
  const data::AnyDataset whole = examples(24).shuffle(9).batch(2);
  const data::AnyDataset own = examples(24).shard(rank_count(), rank()).batch(2);
  EXPECT_EQ(warnings_for(whole, Distribute::batches), "");
  EXPECT_EQ(warnings_for(own, Distribute::presharded), "");
  EXPECT_THAT(warnings_for(whole, Distribute::presharded), testing::HasSubstr("use Distribute::batches"));
  EXPECT_THAT(warnings_for(own, Distribute::batches), testing::HasSubstr("use Distribute::presharded"));
  expect_throws([&] { Estimator(classifier(), together()).train(whole.take(1 + rank())); }, "needs one dataset");
}

TEST(TrainingRecord, KeepsItsFirstVersionUnlessRanksHavePlacesOfTheirOwn) {
  TrainingRecord record{.positions = {"place"}};
  EXPECT_EQ(serialize_record(record)[0], 1);
  EXPECT_EQ(parse_record(serialize_record(record)).positions, record.positions);
  record.positions_of_ranks = {{"first"}, {"second"}};
  EXPECT_EQ(parse_record(serialize_record(record)).positions_of_ranks, record.positions_of_ranks);
}

}  // namespace
}  // namespace runnel::learn
