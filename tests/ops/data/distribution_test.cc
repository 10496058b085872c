#include <thread>

#include "ops/data/stage_testing.h"
#include "runnel/base/file.h"
#include "runnel/graph/spec_attrs.h"
#include "support/test_files.h"

namespace runnel::data {
namespace {

using Batches = std::vector<Numbers>;

Batches batches_of(const AnyDataset& dataset) {
  Eager eager;
  Batches batches;
  for (const auto& element : dataset.in(eager)) batches.push_back(numbers_in(element));
  return batches;
}

AnyDataset rebatched(const AnyDataset& input, const Numbers& sizes, bool drops = false) {
  return staged(input, "RebatchDatasetV2", {Tensor::from<int64_t>(sizes, {std::ssize(sizes)}), scalar(drops)});
}

TEST(Rebatch, CyclesThroughTheSizes) {
  EXPECT_EQ(batches_of(rebatched(range(8).batch(2), {3, 0, 1})), Batches({{0, 1, 2}, {}, {3}, {4, 5, 6}, {}, {7}}));
  EXPECT_EQ(batches_of(rebatched(range(5).batch(4), {2}, true)), Batches({{0, 1}, {2, 3}}));
  expect_resumes(rebatched(range(9).batch(4), {3, 2}));
  expect_throws([] { eager_pass(rebatched(range(2), {1})); }, "is a scalar");
  expect_throws([] { eager_pass(rebatched(range(2).batch(1), {})); }, "batch_sizes");
}

TEST(Rebatch, SplitsAmongReplicas) {
  const AnyDataset split = staged(range(5).batch(4), "RebatchDataset", {count(3)});
  EXPECT_EQ(batches_of(split), Batches({{0, 1}, {2, 3}, {}, {4}, {}, {}}));
  expect_resumes(split);
}

TEST(ComputeBatchSize, LooksThroughStagesThatKeepIt) {
  const auto batches = range(9).batch(4);
  EXPECT_EQ(asked(zip(batches, batches.repeat()).prefetch(1), "ComputeBatchSize").as_index(), 4);
  EXPECT_EQ(asked(zip(batches, range(9).batch(3)), "ComputeBatchSize").as_index(), -1);
  EXPECT_EQ(asked(batches.unbatch(), "ComputeBatchSize").as_index(), -1);
}

enum Policy : int8_t { off = -1, either, by_file, by_data, by_hint };

AnyDataset share(const AnyDataset& input, Policy policy, int64_t index, int64_t workers = 2) {
  return staged(input, "AutoShardDataset", {count(workers), count(index)},
                {{"auto_shard_policy", int{policy}}, {"num_replicas", 2}});
}

/// File `i` has the lines 10 * i and 10 * i + 1.
class AutoShard : public testing::Test {
 protected:
  AutoShard() {
    for (int i = 0; i < 4; ++i) write_file(folder / std::to_string(i), {fmt::format("{}\n{}\n", 10 * i, 10 * i + 1)});
  }
  Dataset<std::string> names() const { return list_files(folder / "*"); }
  static AnyDataset read(const Dataset<std::string>& names) {
    return names.flat_map([](const Operand<std::string>& name) { return text_lines(name); })
        .map([](const AnyOperand& line) {
          return Operand<int64_t>(apply_op("StringToNumber", {line}, {{"out_type", DType::int64}}).outputs[0]);
        });
  }

  TempFolder folder;
};

TEST_F(AutoShard, SharesOutFilesWhereItCan) {
  const AnyDataset dataset = read(names()).batch(3).prefetch(1);
  expect_numbers(share(dataset, either, 1), {10, 11, 30, 31});
  expect_numbers(share(dataset, by_file, 0), {0, 1, 20, 21});
  expect_numbers(share(dataset, by_data, 1), {11, 20, 21});
  expect_numbers(share(zip({read(names()), read(names().skip(2))}), by_file, 1), {10, 30, 11, 31});
  expect_resumes(share(dataset, by_file, 1));
  expect_throws([&] { eager_pass(share(dataset, by_file, 0, 5)); }, "4 elements, too few");
}

TEST_F(AutoShard, ShufflesTheNamesAfterSharingThemOut) {
  for (int64_t seed = 1; seed < 4; ++seed) {
    EXPECT_THAT(eager_pass(share(read(names().shuffle(4, {.seed = seed})), by_file, 1)),
                testing::UnorderedElementsAre(10, 11, 30, 31));
  }
}

TEST_F(AutoShard, SharesOutElementsWithoutFiles) {
  expect_numbers(share(range(5), either, 1), {1, 3});
  expect_numbers(share(range(3), off, 1), {0, 1, 2});
  expect_numbers(share(range(1), by_data, 1), {});
  EXPECT_EQ(batches_of(share(rebatched(range(8).batch(4), {3, 1}).prefetch(1), by_data, 1)), Batches({{2, 3}, {6, 7}}));
  expect_throws<NotFound>([] { eager_pass(share(range(5), by_file, 1)); }, "RangeDataset cannot be sharded by file");
  expect_throws([] { eager_pass(share(range(5), by_data, 2)); }, "index 2");
}

TEST_F(AutoShard, FillsInHints) {
  const AnyDataset hinted = range(6).shard(-1, -1).batch(2);
  expect_numbers(share(hinted, by_hint, 1), {1, 3, 5});
  expect_throws<FailedPrecondition>([&] { eager_pass(hinted); }, "is a hint");
}

Attrs number_attrs() {
  Attrs attrs;
  attrs = spec_attrs({{DType::int64, {}}}, attrs);
  return attrs;
}

/// An iterator for two devices.
struct Dealt {
  Dealt(Scope scope, const AnyDataset& dataset, int64_t capacity) : scope(scope) {
    Attrs attrs = number_attrs();
    attrs.set("devices", std::vector<std::string>{"/cpu:0", "/cpu:1"});
    handle = apply_op(scope, "AnonymousMultiDeviceIteratorV3", {}, attrs).outputs[0];
    incarnation = start(dataset, capacity);
  }
  AnyOperand start(const AnyDataset& dataset, int64_t capacity) const {
    return apply_op("MultiDeviceIteratorInit", {dataset.handle(scope), handle, constant(scope, capacity)}).outputs[0];
  }
  AnyOperand next(int32_t shard) const {
    const Operands inputs{handle, constant(scope, shard), incarnation};
    return apply_op("MultiDeviceIteratorGetNextFromShard", inputs, number_attrs()).outputs[0];
  }
  int64_t take(int32_t shard) const { return next(shard).tensor().as_index(); }

  Scope scope;
  AnyOperand handle;
  AnyOperand incarnation;
};

TEST(MultiDeviceIterator, DealsInTurn) {
  Eager eager;
  const Dealt dealt(eager, range(5), 3);
  EXPECT_EQ(Numbers({dealt.take(1), dealt.take(1), dealt.take(0)}), Numbers({1, 3, 0}));
  expect_throws<OutOfRange>([&] { dealt.take(1); }, "End of sequence");
  EXPECT_EQ(Numbers({dealt.take(0), dealt.take(0)}), Numbers({2, 4}));
  expect_throws([&] { dealt.take(2); }, "shard_num 2");
  dealt.start(range(5), 1);
  expect_throws([&] { dealt.take(0); }, "incarnation_id");
}

TEST(MultiDeviceIterator, WaitsForAShardThatIsBehind) {
  constexpr int64_t each = 100;
  Eager eager;
  const Dealt dealt(eager, range(2 * each), 1);
  const auto consume = [&](int32_t shard) {
    for (int64_t i = 0; i < each; ++i) EXPECT_EQ(dealt.take(shard), 2 * i + shard);
  };
  const std::jthread other(consume, 1);
  consume(0);
}

TEST(MultiDeviceIterator, WaitsWithinOneRun) {
  Graph graph;
  const Dealt dealt(graph, range(4), 1);
  std::vector<Endpoint> fetches;
  for (const int32_t shard : {1, 1, 0, 0}) fetches.push_back(dealt.next(shard).endpoint());
  Numbers numbers;
  for (const Tensor& fetched : Session(graph).run({}, fetches)) numbers.push_back(fetched.as_index());
  EXPECT_THAT(numbers, testing::UnorderedElementsAre(0, 1, 2, 3));
}

}  // namespace
}  // namespace runnel::data
