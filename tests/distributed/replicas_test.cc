#include "runnel/distributed/replicas.h"

#include "distributed/job_testing.h"
#include "runnel/distributed/buckets.h"
#include "runnel/distributed/sharded_table.h"
#include "runnel/formats/checkpoint.h"
#include "runnel/graph/operators.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/traced_function.h"
#include "runnel/train/gradient_clipping.h"
#include "runnel/train/optimizers.h"
#include "runnel/train/saver.h"

namespace runnel::distributed {
namespace {

using testing::ElementsAre;

/// 1 + 2 + ... for each rank.
double triangle() { return rank_count() * (rank_count() + 1) / 2.0; }

AnyOperand own_number(Scope scope) { return constant(scope, static_cast<float>(rank() + 1)); }

TEST(Collectives, ReduceEveryKindOfNumber) {
  Eager eager;
  for (const DType dtype : {DType::float16, DType::float64, DType::uint8, DType::uint32, DType::complex64}) {
    expect_near(all_reduce(constant(eager, to_tensor(rank() + 1, dtype))),
                to_tensor(static_cast<int>(triangle()), dtype));
  }
  expect_near(all_reduce(own_number(eager), Combine::mean), tensor<float>(triangle() / rank_count()));
  expect_near(all_reduce(own_number(eager), Combine::min), scalar(1.0F));
  EXPECT_TRUE(all_reduce(constant(eager, is_last_rank()), Combine::max).item());
  expect_throws([&] { all_reduce(constant(eager, "text")); }, "not string");
}

TEST(Collectives, GatherUnevenRowsAndSendTheirGradientsBack) {
  Eager eager;
  Tape tape;
  const AnyOperand x = fill({rank(), 1}, own_number(eager));
  tape.watch(x);
  const AnyOperand all = all_gather(x);
  std::vector<double> expected;
  for (int other = 0; other < rank_count(); ++other) expected.insert(expected.end(), other, other + 1);
  EXPECT_EQ(as_doubles(all.tensor()), expected);
  const auto [dx] = tape.gradient(all * own_number(eager), x);
  EXPECT_EQ(as_doubles(dx.tensor()), std::vector(rank(), triangle()));
}

TEST(Collectives, BroadcastAndSwapPartsInAGraph) {
  Graph graph;
  const AnyOperand parts = math::range(constant(graph, 0), rank_count(), 1) + 10 * rank();
  const auto [last, swapped] =
      Session(graph).run({}, broadcast(own_number(graph), rank_count() - 1), all_to_all(parts));
  EXPECT_EQ(last.item<float>(), rank_count());
  for (int other = 0; other < rank_count(); ++other) EXPECT_EQ(swapped.values<int>()[other], 10 * other + rank());
  expect_throws([&] { broadcast(parts, rank_count()); }, "cannot broadcast");
}

TEST(Buckets, HoldOneTypeInOrderUpToTheirSize) {
  Graph graph;
  const auto floats_of = [&](int64_t count) { return constant(graph, zeros<float>({count})); };
  const std::vector<AnyOperand> values{floats_of(4), constant(graph, 1.0), floats_of(100),
                                       floats_of(6), floats_of(1),         placeholder<float>(graph, "open", {-1})};
  EXPECT_THAT(plan_buckets(values, 40),
              ElementsAre(ElementsAre(1), ElementsAre(2), ElementsAre(0, 3), ElementsAre(4), ElementsAre(5)));
}

TEST(AcrossRanks, StartsAGraphFromTheChiefsWeightsAndCountsExamples) {
  Graph graph;
  VariableStore store(graph);
  const AnyVariable a(own_number(graph), "a");
  const AnyVariable b(fill({3}, own_number(graph)), "b");
  const BatchShare share(own_number(graph));
  const AnyOperand loss = (a + math::reduce_sum(b)) * own_number(graph);
  const Operation step = train::SGD(1).across_ranks({.bucket_bytes = 8}).minimize(loss);
  const double mean = (2 * rank_count() + 1) / 3.0;  // The sum of squares over the sum.
  for (const Operation initializer : {store.initializer(), initialize_variables(graph)}) {
    Session session(graph);
    session.run({}, initializer);
    session.run({}, step);
    expect_near(session.run({}, a.read()), tensor<float>(1 - mean), rounding);
    expect_near(session.run({}, b.gather(2)), tensor<float>(1 - mean), rounding);
  }
}

TEST(AcrossRanks, TakesAMissingGradientForZerosAndKeepsRowsSparse) {
  Eager eager;
  const AnyVariable used_by_one(own_number(eager));
  const AnyVariable unused(own_number(eager));
  const AnyVariable table(constant(eager, zeros<float>({9, 1})));
  const std::vector variables{used_by_one, unused, table};
  Tape tape;
  const AnyOperand loss = is_last_rank() ? table.gather({4, 4, 7}) + used_by_one : own_number(eager);
  const std::vector<Gradient> gradients = train::SGD(1).compute_gradients(tape, loss, variables);
  const std::vector<Gradient> averages = average_gradients(gradients, variables);
  EXPECT_FALSE(averages[1].valid());
  expect_near(averages[2].slices().indices, tensor<int64_t>({4, 7}));
  expect_near(averages[2].slices().values * rank_count(), tensor<float>({{2}, {1}}));

  train::SGD(rank_count()).across_ranks().apply_gradients(gradients, variables);
  expect_near(used_by_one.read(), scalar(-2.0F));
  expect_near(unused.read(), scalar(1.0F));
}

TEST(AcrossRanks, WorksInATracedFunction) {
  Eager eager;
  const AnyVariable w(own_number(eager));
  const train::Optimizer sgd = train::SGD(1).across_ranks();
  const TracedFunction step([&](const AnyOperand& x) {
    const AnyOperand loss = w * x;
    sgd.minimize(loss, {w});
    return loss;
  });
  step(own_number(eager));
  step(own_number(eager));
  expect_near(w.read(), tensor<float>(1 - 2 * triangle() / rank_count()), rounding);
}

TEST(AcrossRanks, ShowsBothShapesOfModelsThatDiffer) {
  if (rank_count() == 1) GTEST_SKIP() << "it takes two ranks to differ";
  const AnyVariable w(constant(zeros<float>({is_last_rank() ? 3 : 2})), "w");
  expect_throws([&] { train::SGD().across_ranks().apply_gradients({w.read()}, {w}); },
                fmt::format("rank 0 has variable 'w' of float32{} where rank {} has variable 'w' of float32{}",
                            Shape{2}, rank_count() - 1, Shape{3}));
}

TEST(AcrossRanks, AveragesVariablesUnlessNoRankHasExamples) {
  Eager eager;
  const AnyVariable statistic(own_number(eager));
  average_variables(eager, {statistic});
  expect_near(statistic.read(), tensor<float>(triangle() / rank_count()), rounding);
  const BatchShare none(constant(eager, 0));
  average_variables(eager, {statistic});
  expect_near(statistic.read(), tensor<float>(triangle() / rank_count()), rounding);
}

TEST(AcrossRanks, RestoresWhatTheChiefHasJustSaved) {
  const JobFolder folder;
  Eager eager;
  const AnyVariable w(constant(eager, 0), "w");
  train::Saver saver(eager, std::vector{w}, {.across_ranks = true});
  for (int round = 1; round <= 3; ++round) {
    w.assign(round);
    saver.restore(saver.save(folder / "best"));
    expect_near(w.read(), scalar(round));
    barrier();
  }
}

TEST(ShardedTable, IsNeitherAveragedNorSteppedByAdafactor) {
  if (rank_count() == 1) GTEST_SKIP() << "alone it is a plain variable";
  Eager eager;
  const VariableStore store(eager);
  const AnyVariable shard = ShardedTable(eager, "biases", {6}).shard();
  const AnyOperand own = shard.read();
  average_variables(eager, {shard});
  expect_near(shard.read(), own.tensor());
  expect_throws<Unimplemented>([&] { train::Adafactor().across_ranks().apply_gradients({own}, {shard}); },
                               "needs all of table 'biases'");
}

TEST(ShardedTable, AnOverflowInOneShardMakesEveryRankSkipTheStep) {
  Eager eager;
  const VariableStore store(eager);
  const AnyVariable shard = ShardedTable(eager, "biases", {6}).shard();
  const AnyOperand before = shard.read();
  const auto sgd = train::SGD(1).with_loss_scale({.initial = 8}).across_ranks();
  sgd.apply_gradients({ones_like(before) * (is_last_rank() ? INFINITY : 1)}, {shard});
  expect_near(shard.read(), before.tensor());
  expect_near(sgd.slot(shard, "loss_scale").read(), scalar(4.0));
}

TEST(ShardedTable, LooksUpAndLearnsAsAWholeOneAndRestoresFromIt) {
  const JobFolder folder;
  Eager eager;
  const auto train_and_save = [&](bool is_sharded) {
    VariableStore store(eager, {.seed = 3});
    std::optional<ShardedTable> table;
    const AnyVariable rows =
        is_sharded ? table.emplace(eager, "t", Shape{7, 2}).shard() : get_variable(eager, "t", {7, 2});
    const auto adam = train::Adam(0.1, {.lazy = true}).with(train::clip_by_global_norm(0.1)).across_ranks();
    for (int step = 0; step < 2; ++step) {
      Tape tape;
      const AnyOperand ids = constant(eager, {{6, rank()}, {6, 3 + step}});
      const AnyOperand found = table ? table->lookup(ids) : rows.gather(ids);
      adam.minimize(tape, math::square(found * own_number(eager)));
    }
    const std::string path = train::Saver(store, {.across_ranks = true}).save(folder / (is_sharded ? "a/m" : "b/m"));
    barrier();
    return path;
  };
  const std::string sharded = train_and_save(true);
  const std::string whole = train_and_save(false);
  for (const char* name : {"t", "t/Adam/m"}) {
    expect_near(CheckpointReader(sharded).read(name), CheckpointReader(whole).read(name), rounding);
  }

  VariableStore store(eager);
  const ShardedTable table(eager, "t", {7, 2});
  EXPECT_LE(table.shard().shape()[0], 7 / rank_count() + 1);
  train::Saver(store).restore(whole);
  expect_near(table.lookup(constant(eager, {0, 1, 2, 3, 4, 5, 6})), CheckpointReader(whole).read("t"));
  expect_throws([&] { table.lookup(constant(eager, {7})); }, "7");
}

}  // namespace
}  // namespace runnel::distributed
