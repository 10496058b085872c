#pragma once

// Filling arrays from a Philox stream, with the same samples on any number of threads.

#include <algorithm>
#include <cstring>
#include <span>

#include "runnel/base/memory.h"
#include "runnel/compute/philox.h"
#include "runnel/compute/step.h"

namespace runnel {

/// The samples that one block makes: each takes one word, or two if it has 64 bits.
template <class T>
inline constexpr int64_t group_size = sizeof(Philox::Block) / sizeof(T);

inline constexpr int64_t batch_groups = 128;
template <class T>
inline constexpr int64_t batch_size = batch_groups * group_size<T>;

/// Calls `make(start, samples)` for each batch. Groups start `step` blocks apart.
template <class T, class Make>
void fill_batches(Philox start, std::span<T> samples, uint64_t step, int64_t group_cycles, ThreadPool& pool,
                  const Make& make) {
  const int64_t size = std::ssize(samples);
  pool.for_ranges(ceil_div(size, batch_size<T>), batch_groups * group_cycles, [&](int64_t first, int64_t last) {
    for (int64_t batch = first; batch < last; ++batch) {
      const int64_t offset = batch * batch_size<T>;
      make(start.skipped(batch * batch_groups * step), samples.subspan(offset, std::min(batch_size<T>, size - offset)));
    }
  });
}

/// Fills one batch with the stream's own bits.
template <class Bits>
void make_bits(Philox start, std::span<Bits> samples) {
  std::array<Philox::Block, batch_groups> blocks;
  start.generate(std::span(blocks).first(ceil_div(samples.size_bytes(), sizeof(Philox::Block))));
  std::memcpy(samples.data(), blocks.data(), samples.size_bytes());
}

/// How many blocks apart the fill's groups start.
uint64_t group_step(const RandomFill& fill);

void draw_samples(const RandomFill& fill, Philox start, void* samples, ThreadPool& pool);

}  // namespace runnel
