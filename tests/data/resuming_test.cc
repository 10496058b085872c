#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "data/dataset_testing.h"
#include "runnel/base/file.h"
#include "runnel/graph/reductions.h"
#include "runnel/train/saver.h"
#include "support/test_files.h"

namespace runnel::data {
namespace {

using Number = Operand<int64_t>;
using Scalars = Dataset<int64_t>;

constexpr int step_kinds = 13;

Scalars with_step(const Scalars& input, int kind) {
  const auto few = [](const Number& x) { return range(x, x + x % 4).shuffle(2, {.seed = 3}); };
  const auto sum = [](const Number& x) { return math::reduce_sum(x); };
  switch (kind) {
    case 0:
      return input.shuffle(5, {.seed = 1}).repeat(2);
    case 1:
      return input.map([](const Number& x) { return x + 1; }, {.parallel = 3});
    case 2:
      return input.filter([](const Number& x) { return x % 3 > 0; });
    case 3:
      return input.prefetch(4);
    case 4:
      return input.batch(3).unbatch();
    case 5:
      return input.interleave(few, {.cycle_length = 3, .block_length = 2});
    case 6:
      return input.flat_map(few);
    case 7:
      return range(3).concatenate(input.skip(2)).repeat(2);
    case 8:
      return input.window(3, 2).map(sum);
    case 9:
      return zip(input, random_numbers({.seed = 2})).map([](const Number& x, const Number& y) { return x + y % 7; });
    case 10:
      return sample_from(std::vector{input, range(4)}, {}, {.seed = 4});
    case 11:
      return input.map([](const Number& x) { return 60 / (x % 5); }).prefetch().ignore_errors();
    default:
      return input.group_by_window([](const Number& x) { return x % 3; },
                                   [](const Number&, const Scalars& window) { return window; }, 3);
  }
}

Scalars pipeline_of(const std::vector<int>& kinds) {
  Scalars dataset = range(12);
  for (const int kind : kinds) dataset = with_step(dataset, kind);
  return dataset;
}

TEST(Resuming, ARestoredIteratorGoesOnAsTheSavedOneDoesWithAnyThreads) {
  EXPECT_TRUE(rc::check([] {
    const auto kinds = *rc::gen::container<std::vector<int>>(3, rc::gen::resize(100, rc::gen::inRange(0, step_kinds)));
    const Numbers all = eager_pass(pipeline_of(kinds), 1);
    const auto taken = *rc::gen::resize(100, rc::gen::inRange<int64_t>(0, std::ssize(all) + 1));
    const Numbers rest(all.begin() + taken, all.end());

    Eager first({.threads = 3});
    const auto iterator = pipeline_of(kinds).iterator(first);
    for (int64_t i = 0; i < taken; ++i) RC_ASSERT(iterator.next().item() == all[i]);
    const Tensor state = iterator.save().tensor();
    RC_ASSERT(rest_of(iterator) == rest);

    Eager second({.threads = *rc::gen::element(1, 2)});
    const auto restored = pipeline_of(kinds).iterator(second);
    restored.restore(constant(second, state));
    RC_ASSERT(rest_of(restored) == rest);
  }));
}

TEST(Resuming, AnUnseededShuffleOfFilesGoesOnInANewSession) {
  const TempFolder folder;
  write_file(folder / "a.csv", {"x\n1\n2\n3\n4\n5\n6\n7\n"});
  Graph graph;
  const AnyIterator iterator =
      csv_rows<int32_t>({folder / "a.csv", folder / "a.csv"}).shuffle(3).repeat(3).iterator(graph);
  const auto element = iterator.next();
  const Saveable saveable = iterator.saveable("input");
  Session first(graph);
  first.run({}, iterator.initializer());
  for (int i = 0; i < 6; ++i) first.run({}, element[0]);
  const Tensor state = first.run({}, saveable.save()[0]);
  Session second(graph);
  second.run({}, saveable.restore({constant(graph, state)}));
  const Numbers rest = rest_in(first, element);
  EXPECT_EQ(rest.size(), 36);
  EXPECT_EQ(rest_in(second, element), rest);
}

TEST(Resuming, AnEagerShuffleThatIsMadeForEachEpochGoesOnToNewOrders) {
  const TempFolder folder;
  const auto next_order = [] {
    std::vector<int64_t> order;
    for (const Number& x : range(20).shuffle(20)) order.push_back(x.item());
    return order;
  };
  VariableStore unbroken(default_environment(), {.seed = 1});
  const std::vector<int64_t> first = next_order();
  train::Saver(unbroken).save(folder / "model");
  const std::vector<int64_t> second = next_order();
  EXPECT_NE(first, second);

  VariableStore resumed(default_environment());
  train::Saver(resumed).restore(folder / "model");
  EXPECT_EQ(next_order(), second);
}

TEST(Resuming, AShuffleOfTensorsSavesOnlyIndices) {
  const auto iterator = from_slices<float>(zeros<float>({1000, 1000})).shuffle(1000).iterator();
  iterator.next();
  EXPECT_LT(iterator.save().item().size(), 3000);
}

TEST(Resuming, TheStateOfAnotherPipelineIsRefused) {
  const auto state = range(5).batch(2).iterator().save();
  expect_throws([&] { range(5).take(2).iterator().restore(state); },
                "saved with a BatchDatasetV2 where this one has a TakeDataset");
}

TEST(Resuming, ADamagedStateIsRefusedOrRestoresSomePlace) {
  const std::vector<int> kinds{0, 5, 12, 4, 3};
  const Scalars dataset = pipeline_of(kinds);
  const auto iterator = dataset.iterator();
  for (int i = 0; i < 5; ++i) iterator.next();
  const std::string state = iterator.save().item();
  int refused = 0;
  for (size_t i = 0; i < state.size(); i += 3) {
    std::string damaged = state;
    damaged[i] = static_cast<char>(damaged[i] ^ (1 << i % 8));
    const auto resume = [&] {
      iterator.restore(constant(damaged));
      for (int count = 0; count < 20 && iterator.try_next();) ++count;
    };
    refused += error_of(resume) == "no error" ? 0 : 1;
  }
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace runnel::data
