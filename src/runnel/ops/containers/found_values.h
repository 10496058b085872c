#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "runnel/base/thread_pool.h"
#include "runnel/ops/array/row_copier.h"

namespace runnel {

/// Gives each key of a search in a table its value, or else the fallback.
///
/// A large table's time goes on cache misses and on branches that nothing can predict. So keys are taken a block at a
/// time: all their places start to load before any is searched, and no branch asks whether a key was found.
class FoundValues {
 public:
  static constexpr int64_t not_found = -1;

  /// `fallback` is one row of `width` elements, or one for each key. The tensors must outlive it.
  FoundValues(const Tensor& held, const Tensor& fallback, Tensor& values, int64_t width)
      : starts_{held.bytes().data(), fallback.bytes().data()},
        values_(values.bytes().data()),
        dtype_(values.dtype()),
        width_(width),
        row_bytes_(width * size_of(dtype_)),
        fallback_step_(fallback.size() == width ? 0 : row_bytes_) {}

  /// `begin_search(at)` prefetches, and gives a key's hash. `end_search(at, hash)` gives its row, or `not_found`.
  template <class Begin, class End>
  void fill(int64_t count, ThreadPool& pool, const Begin& begin_search, const End& end_search) const {
    pool.for_ranges(count, 40 + width_, [&](int64_t first, int64_t last) {
      std::array<uint64_t, block_size> hashes;
      std::array<const std::byte*, block_size> sources;
      for (; first < last; first += block_size) {
        const int64_t size = std::min(block_size, last - first);
        for (int64_t i = 0; i < size; ++i) hashes[i] = begin_search(first + i);
        for (int64_t i = 0; i < size; ++i) sources[i] = source_of(first + i, end_search(first + i, hashes[i]));
        copy(std::span(sources).first(size), values_ + first * row_bytes_);
      }
    });
  }

 private:
  static constexpr int64_t block_size = 64;

  const std::byte* source_of(int64_t at, int64_t row) const {
    const int64_t missing = static_cast<int64_t>(static_cast<uint64_t>(row) >> 63);
    const std::byte* source = starts_[missing] + (row + missing) * row_bytes_ + (at & -missing) * fallback_step_;
    __builtin_prefetch(source);
    return source;
  }

  [[gnu::flatten]] void copy(std::span<const std::byte* const> sources, std::byte* to) const {
    const auto copy_plain = [&](size_t bytes) {
      for (const std::byte* from : sources) copy_row_bytes(from, std::exchange(to, to + bytes), bytes);
    };
    if (!is_plain(dtype_)) {
      for (const std::byte* from : sources) copy_elements(dtype_, from, std::exchange(to, to + row_bytes_), width_);
    } else if (row_bytes_ == sizeof(int64_t)) {
      copy_plain(sizeof(int64_t));
    } else if (row_bytes_ == sizeof(float)) {
      copy_plain(sizeof(float));
    } else {
      copy_plain(row_bytes_);
    }
  }

  std::array<const std::byte*, 2> starts_;  // Of the table's values and of the fallback.
  std::byte* values_;
  DType dtype_;
  int64_t width_;
  size_t row_bytes_;
  size_t fallback_step_;
};

}  // namespace runnel
