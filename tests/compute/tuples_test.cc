#include "runnel/compute/tuples.h"

#include <array>
#include <limits>
#include <random>

#include "compute/map_testing.h"

namespace runnel::map_testing {
namespace {

/// Spells seeded places as tuples, puts a bad index in every `spoiled`th, and expects the places back.
template <class Index>
void expect_places_come_back(std::span<const int64_t> sizes, int64_t count, int64_t spoiled) {
  const int64_t depth = std::ssize(sizes);
  std::mt19937_64 engine(count + depth);
  std::vector<Index> indices(count * depth);
  std::vector<int64_t> expected(count);
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t axis = depth - 1, stride = 1; axis >= 0; stride *= sizes[axis--]) {
      indices[i * depth + axis] = static_cast<Index>(engine() % sizes[axis]);
      expected[i] += indices[i * depth + axis] * stride;
    }
    if (depth == 0 || (i + 1) % spoiled != 0) continue;
    const auto axis = static_cast<int64_t>(engine() % depth);
    const std::array<Index, 4> bad{-1, static_cast<Index>(sizes[axis]), std::numeric_limits<Index>::min(),
                                   std::numeric_limits<Index>::max()};
    indices[i * depth + axis] = bad[engine() % bad.size()];
    expected[i] = -1;
  }
  for_each_instruction_set([&] {
    std::vector<int64_t> places(count, -2);
    EXPECT_EQ(flatten_tuples(indices.data(), sizes, places), depth == 0 || spoiled > count);
    EXPECT_EQ(places, expected) << count << " tuples of " << depth;
  });
}

TEST(FlattenTuples, NumbersThoseInRangeAndMarksTheRest) {
  // From the third on, the places do not fit in 32 bits.
  const std::array<int64_t, 6> sizes{300, 7, 1 << 30, 1, 5, 2};
  for (size_t depth = 0; depth <= sizes.size(); ++depth) {
    for (const int64_t count : {0, 1, 63, 64, 199}) {
      for (const int64_t spoiled : {3, 64, 199, 1000}) {
        expect_places_come_back<int32_t>(std::span(sizes).first(depth), count, spoiled);
        expect_places_come_back<int64_t>(std::span(sizes).first(depth), count, spoiled);
      }
    }
  }
}

}  // namespace
}  // namespace runnel::map_testing
