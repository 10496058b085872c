// Which memory the products of a segment fetch for the steps after them.

#include <gmock/gmock.h>

#include "runnel/compiler/segment.h"

namespace runnel {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr size_t kilobyte = 1024;
constexpr size_t megabyte = 1024 * kilobyte;

/// Steps over arrays that lie one after another in the arena.
class FetchPlan : public testing::Test {
 protected:
  ArrayId array(size_t bytes) {
    const ArrayId id = segment.trace.add_array({Array::Source::computed, DType::uint8, {static_cast<int64_t>(bytes)}});
    segment.places.push_back({Place::Kind::arena, segment.arena_bytes, id});
    segment.arena_bytes += bytes;
    return id;
  }
  Extent extent_of(ArrayId id) const { return {segment.places[id].offset, segment.trace.arrays[id].bytes()}; }

  /// Gives its position.
  size_t add_product(int64_t side = 512) { return add({.primitive = MatMul{DType::float32, side, side, side}}); }
  void add_read(ArrayId id) { add({.primitive = Map{.shape = segment.trace.arrays[id].shape}, .inputs = {id}}); }
  void add_write(ArrayId id) { add({.primitive = Map{.shape = segment.trace.arrays[id].shape}, .outputs = {id}}); }
  void flush_caches() { add_write(array(64 * megabyte)); }
  size_t add(Task task) {
    segment.steps.push_back({.task = std::move(task)});
    return segment.steps.size() - 1;
  }

  Segment segment;
};

TEST_F(FetchPlan, AProductFetchesWhatTheNextStepsReadAndWriteUnlessItIsCached) {
  const ArrayId kept = array(256 * kilobyte);
  const ArrayId recent = array(256 * kilobyte);
  const ArrayId fresh = array(512 * kilobyte);
  add_write(kept);
  flush_caches();
  add_write(recent);
  const size_t product = add_product();
  add_read(kept);
  add_read(recent);
  add_write(fresh);
  flush_caches();
  plan_fetches(segment, 1);

  const std::vector<Extent>& fetches = segment.steps[product].fetches;
  ASSERT_EQ(fetches.size(), 3);
  EXPECT_EQ(fetches[0], extent_of(kept));
  EXPECT_EQ(fetches[1], extent_of(fresh));
  EXPECT_LE(fetches[2].bytes, 3 * megabyte);  // Only the start of the large array.
}

TEST_F(FetchPlan, AnEarlierProductTakesWhatAShortOneHasNoTimeFor) {
  const ArrayId kept = array(megabyte);
  const size_t earlier = add_product();
  const size_t later = add_product(128);
  add_read(kept);
  add({.outputs = {array(64 * megabyte)}});
  plan_fetches(segment, 1);

  ASSERT_EQ(segment.steps[later].fetches.size(), 1);
  const Extent first_part = segment.steps[later].fetches[0];
  EXPECT_EQ(first_part.offset, 0);
  EXPECT_LT(first_part.bytes, megabyte);
  ASSERT_THAT(segment.steps[earlier].fetches, testing::Not(IsEmpty()));
  EXPECT_EQ(segment.steps[earlier].fetches[0].offset, first_part.bytes);
}

TEST_F(FetchPlan, EachLaneFetchesOnlyForItself) {
  const ArrayId left = array(megabyte);
  const ArrayId right = array(megabyte);
  flush_caches();
  const size_t first = add_product();
  add_read(left);
  const size_t second = add_product();
  add_read(right);
  segment.steps[first].lane_sizes = {2, 2};
  const size_t shared = add_product();
  add_read(array(megabyte));
  plan_fetches(segment, 2);

  EXPECT_THAT(segment.steps[first].fetches, ElementsAre(extent_of(left)));
  EXPECT_THAT(segment.steps[second].fetches, ElementsAre(extent_of(right)));
  EXPECT_THAT(segment.steps[shared].fetches, IsEmpty());
}

TEST_F(FetchPlan, NothingIsFetchedWhereTheArenaFitsInTheCaches) {
  const size_t product = add_product();
  add_read(array(4 * megabyte));
  plan_fetches(segment, 1);
  EXPECT_THAT(segment.steps[product].fetches, IsEmpty());
}

TEST(FetchQueue, WalksEachExtentInTurnWhileItLives) {
  const std::array<std::byte, 1024> block{};
  const std::array<Extent, 2> extents{{{512, 200}, {64, 64}}};
  {
    FetchQueue queue(block.data(), extents);
    EXPECT_EQ(FetchQueue::current(), &queue);
    std::vector<size_t> offsets;
    while (!queue.empty()) offsets.push_back(queue.take(128) - reinterpret_cast<uintptr_t>(block.data()));
    EXPECT_THAT(offsets, ElementsAre(512, 640, 64));
  }
  EXPECT_EQ(FetchQueue::current(), nullptr);
}

}  // namespace
}  // namespace runnel
