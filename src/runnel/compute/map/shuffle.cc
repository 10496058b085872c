#include "runnel/compute/map/shuffle.h"

#include <algorithm>
#include <span>

#include "runnel/base/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/map/shuffle.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace runnel::map::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<int32_t> words;

void shuffle_vectors(void* to, const void* from, const int64_t* starts, const uint8_t* lanes, size_t vectors) {
  const hn::Rebind<uint8_t, hn::ScalableTag<int32_t>> bytes;
  for (size_t i = 0, at = 0; i < vectors; ++i, at += hn::Lanes(words)) {
    const auto order = hn::IndicesFromVec(words, hn::PromoteTo(words, hn::LoadU(bytes, lanes + at)));
    const auto loaded = hn::LoadU(words, static_cast<const int32_t*>(from) + starts[i]);
    hn::StoreU(hn::TableLookupLanes(loaded, order), words, static_cast<int32_t*>(to) + at);
  }
}

}  // namespace

int64_t find_shuffle(Shuffle::Loop& loop) {
  loop = shuffle_vectors;
  return static_cast<int64_t>(hn::Lanes(words));
}

}  // namespace runnel::map::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::map {
namespace {

HWY_EXPORT(find_shuffle);

/// Where each word of a block lies in the input.
std::vector<int64_t> word_offsets(const Tiling& tiling, int input, int64_t words_each) {
  std::vector<int64_t> offsets(tiling.block_size() * words_each);
  int64_t known = 1;
  const auto repeat = [&](int64_t times, int64_t stride) {
    for (int64_t i = known; i < known * times; ++i) offsets[i] = offsets[i - known] + stride;
    known *= times;
  };
  repeat(words_each, 1);
  for (auto axis = std::ssize(tiling.sizes()) - 1; axis >= tiling.split_axis(); --axis) {
    repeat(axis == tiling.split_axis() ? std::ssize(offsets) / known : tiling.sizes()[axis],
           tiling.input_strides(input)[axis] * words_each);
  }
  return offsets;
}

}  // namespace

std::optional<Shuffle> Shuffle::plan(const Tiling& tiling, int input, int64_t width) {
  constexpr int64_t long_row = 64;
  constexpr int64_t word = sizeof(int32_t);
  if (width < word || tiling.sizes().back() >= long_row || tiling.block_size() < long_row) return std::nullopt;
  Shuffle shuffle;
  const int64_t lanes = HWY_DYNAMIC_DISPATCH(find_shuffle)(shuffle.loop_);
  std::vector<int64_t> offsets = word_offsets(tiling, input, width / word);
  // No load may reach outside what the block reads.
  const auto [first, last] = std::ranges::minmax(offsets);
  if (lanes == 1 || last - first < lanes - 1) return std::nullopt;
  offsets.resize(round_up(std::ssize(offsets), lanes), offsets.back());
  shuffle.lanes_.reserve(offsets.size());
  for (size_t at = 0; at < offsets.size(); at += lanes) {
    const std::span<const int64_t> vector = std::span(offsets).subspan(at, lanes);
    const auto [low, high] = std::ranges::minmax(vector);
    if (high - low >= lanes) return std::nullopt;
    const int64_t start = shuffle.starts_.emplace_back(std::min(low, last - (lanes - 1)));
    for (const int64_t offset : vector) shuffle.lanes_.push_back(static_cast<uint8_t>(offset - start));
  }
  return shuffle;
}

}  // namespace runnel::map
#endif
