#include "runnel/compute/sampling.h"

#include <cmath>

namespace runnel {
namespace {

using Block = Philox::Block;

constexpr int64_t uniform_group_cycles = 6;
constexpr int64_t normal_group_cycles = 24;
constexpr int64_t truncated_group_cycles = 64;

/// A group of truncated samples has a stretch of the stream to itself, of 256 words for each.
template <class T>
constexpr uint64_t truncated_step = group_size<T> * 256 / std::tuple_size_v<Block>;

/// Each group keeps the first normal samples of its stretch that lie within two deviations.
template <class Real>
void make_truncated(Philox start, std::span<Real> samples) {
  constexpr int64_t size = group_size<Real>;
  // Two blocks are enough for all but one group in 200,000 of floats, and one in 2,700 of doubles.
  constexpr int64_t blocks_ahead = 2;
  const int64_t groups = ceil_div(std::ssize(samples), size);
  std::array<std::array<Real, batch_size<Real>>, blocks_ahead> ahead;
  for (int64_t i = 0; i < blocks_ahead; ++i) {
    start.skipped(i).normal(std::span(ahead[i]).first(groups * size), truncated_step<Real>);
  }
  // What a group keeps beyond its share is overwritten by the next group.
  std::array<Real, batch_size<Real> + blocks_ahead * size> kept;
  for (int64_t group = 0; group < groups; ++group) {
    int64_t end = group * size;
    const auto keep = [&](const Real* candidates) {
      for (int64_t i = 0; i < size; ++i) {
        kept[end] = candidates[i];
        end += std::abs(candidates[i]) < 2 ? 1 : 0;
      }
    };
    for (const auto& candidates : ahead) keep(&candidates[group * size]);
    uint64_t block = blocks_ahead;
    while (end < (group + 1) * size) {
      std::array<Real, size> candidates;
      start.skipped(group * truncated_step<Real> + block++).normal(candidates);
      keep(candidates.data());
    }
  }
  std::copy_n(kept.begin(), samples.size(), samples.begin());
}

template <class Real>
void draw_reals(const RandomFill& fill, Philox first, void* output, ThreadPool& pool) {
  const auto fill_with = [&](int64_t group_cycles, const auto& make) {
    fill_batches(first, std::span(static_cast<Real*>(output), fill.count), group_step(fill), group_cycles, pool, make);
  };
  if (fill.kind == RandomFill::Kind::truncated_normal) return fill_with(truncated_group_cycles, make_truncated<Real>);
  if (fill.kind == RandomFill::Kind::normal) {
    return fill_with(normal_group_cycles, [](Philox start, std::span<Real> samples) { start.normal(samples); });
  }
  fill_with(uniform_group_cycles, [&](Philox start, std::span<Real> samples) {
    if constexpr (std::is_same_v<Real, float>) {
      start.uniform(samples, fill.bits);
    } else {
      start.uniform(samples);
    }
  });
}

template <class Bits>
void draw_bits(const RandomFill& fill, Philox first, void* output, ThreadPool& pool) {
  fill_batches(first, std::span(static_cast<Bits*>(output), fill.count), 1, uniform_group_cycles, pool,
               make_bits<Bits>);
}

}  // namespace

uint64_t group_step(const RandomFill& fill) {
  if (fill.kind != RandomFill::Kind::truncated_normal) return 1;
  return fill.dtype == DType::float64 ? truncated_step<double> : truncated_step<float>;
}

void draw_samples(const RandomFill& fill, Philox start, void* samples, ThreadPool& pool) {
  const bool is_wide = size_of(fill.dtype) == sizeof(double);
  if (integers.contains(fill.dtype))
    return (is_wide ? draw_bits<uint64_t> : draw_bits<uint32_t>)(fill, start, samples, pool);
  (is_wide ? draw_reals<double> : draw_reals<float>)(fill, start, samples, pool);
}

Step prepare(const RandomFill& fill, const StepOptions& /*options*/) {
  return {.run = [fill](const StepArgs& args) {
    const auto* words = static_cast<const uint64_t*>(args.inputs[0]);
    draw_samples(fill, {words[0], words[1], words[2]}, args.outputs[0], args.pool);
  }};
}

}  // namespace runnel
