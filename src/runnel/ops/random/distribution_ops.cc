// Uniform and normal samples. Given seeds, they are the ones that TensorFlow draws, on any number of threads.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runnel/base/memory.h"
#include "runnel/ops/random/seeding.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

using Block = Philox::Block;

/// The samples that one block makes: each takes one word, or two if it has 64 bits.
template <class T>
constexpr int64_t group_size = sizeof(Block) / sizeof(T);

constexpr int64_t batch_groups = 128;
template <class T>
constexpr int64_t batch_size = batch_groups * group_size<T>;

constexpr int64_t uniform_group_cycles = 6;
constexpr int64_t integer_group_cycles = 16;
constexpr int64_t normal_group_cycles = 24;
constexpr int64_t truncated_group_cycles = 64;

/// Fills `output` by calling `make(start, samples)` for each batch. Groups start `step` blocks apart.
template <class T, class Make>
void fill_batches(const Draw& draw, Tensor& output, uint64_t step, int64_t group_cycles, const Make& make) {
  const Philox start = draw.reserve_for_output();
  const std::span samples(static_cast<T*>(output.data()), output.size());
  const int64_t batches = ceil_div(output.size(), batch_size<T>);
  draw.context().pool().for_ranges(batches, batch_groups * group_cycles, [&](int64_t first, int64_t last) {
    for (int64_t batch = first; batch < last; ++batch) {
      const int64_t offset = batch * batch_size<T>;
      make(start.skipped(batch * batch_groups * step),
           samples.subspan(offset, std::min(batch_size<T>, output.size() - offset)));
    }
  });
}

void draw_uniform(const Draw& draw) {
  const DType dtype = draw.context().output_dtype(0);
  const int bits = dtype == DType::float16 ? 10 : dtype == DType::bfloat16 ? 7 : Philox::float_bits;
  fill_widened(draw, [&]<class Real>(Tensor& output) {
    fill_batches<Real>(draw, output, 1, uniform_group_cycles, [&](Philox start, std::span<Real> samples) {
      if constexpr (std::is_same_v<Real, float>) {
        start.uniform(samples, bits);
      } else {
        start.uniform(samples);
      }
    });
  });
}

void draw_normal(const Draw& draw) {
  fill_widened(draw, [&]<class Real>(Tensor& output) {
    fill_batches<Real>(draw, output, 1, normal_group_cycles, [](Philox start, auto samples) { start.normal(samples); });
  });
}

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

void draw_truncated_normal(const Draw& draw) {
  fill_widened(draw, [&]<class Real>(Tensor& output) {
    fill_batches<Real>(draw, output, truncated_step<Real>, truncated_group_cycles, make_truncated<Real>);
  });
}

template <class Bits>
void make_bits(Philox start, std::span<Bits> samples) {
  std::array<Block, batch_groups> blocks;
  start.generate(std::span(blocks).first(ceil_div(samples.size_bytes(), sizeof(Block))));
  std::memcpy(samples.data(), blocks.data(), samples.size_bytes());
}

void draw_bits(const Draw& draw) {
  dispatch<WideIntegers>(draw.output().dtype(), [&]<class T>() {
    using Bits = std::make_unsigned_t<T>;
    fill_batches<Bits>(draw, draw.output(), 1, uniform_group_cycles, make_bits<Bits>);
  });
}

/// Replaces random bits with `low` plus their remainder by `count`.
void bring_into_range(std::span<uint64_t> samples, uint64_t low, uint64_t count) {
  for (uint64_t& sample : samples) sample = low + sample % count;
}

void bring_into_range(std::span<uint32_t> samples, uint32_t low, uint32_t count) {
  // Lemire's remainder: the quotient's fraction to 64 bits, times the divisor, is exact for any 32-bit numbers.
  const uint64_t reciprocal = ~uint64_t{0} / count + 1;
  for (uint32_t& sample : samples) {
    const uint64_t fraction = reciprocal * sample;
    sample = low + static_cast<uint32_t>(static_cast<__uint128_t>(fraction) * count >> 64);
  }
}

template <class Bits>
void fill_range(const Draw& draw, Bits low, Bits high) {
  fill_batches<Bits>(draw, draw.output(), 1, integer_group_cycles, [=](Philox start, std::span<Bits> samples) {
    make_bits(start, samples);
    bring_into_range(samples, low, high - low);
  });
}

void draw_integers(const Draw& draw) {
  // TensorFlow lets an empty range pass if nothing is drawn from it, except by a generator.
  if (draw.output().size() == 0 && draw.source() != Seeding::Source::variable) return;
  dispatch<WideIntegers>(draw.output().dtype(), [&]<class T>() {
    const T low = draw.parameter(0).item<T>();
    const T high = draw.parameter(1).item<T>();
    if (low >= high) throw InvalidArgument("minval {} must be less than maxval {}", low, high);
    fill_range<std::make_unsigned_t<T>>(draw, low, high);
  });
}

void fill_rule(ShapeContext& c, const Seeding& seeding) {
  for (int i = seeding.parameter_input; i < c.input_count(); ++i) c.with_rank(i, 0, "each of minval and maxval");
  c.set_output(0, c.new_shape(seeding.subject_input));
}

constexpr Distribution uniform{fill_rule, draw_uniform};
constexpr Distribution normal{fill_rule, draw_normal};
constexpr Distribution truncated_normal{fill_rule, draw_truncated_normal};
constexpr Distribution integers_in_range{fill_rule, draw_integers};
constexpr Distribution any_integers{fill_rule, draw_bits};

}  // namespace

OpTable distribution_ops() {
  return {
      random_op("RandomUniform", uniform, by_attributes),
      random_op("StatelessRandomUniform", uniform, by_seed),
      random_op("StatelessRandomUniformV2", uniform, by_key),
      random_op("StatefulUniform", uniform, by_variable),

      random_op("RandomStandardNormal", normal, by_attributes),
      random_op("StatelessRandomNormal", normal, by_seed),
      random_op("StatelessRandomNormalV2", normal, by_key),
      random_op("StatefulStandardNormalV2", normal, by_variable),
      random_op("StatefulStandardNormal", normal,
                {.source = Seeding::Source::tagged_variable, .subject_input = 1, .parameter_input = 2}),

      random_op("TruncatedNormal", truncated_normal, by_attributes),
      random_op("StatelessTruncatedNormal", truncated_normal, by_seed),
      random_op("StatelessTruncatedNormalV2", truncated_normal, by_key),
      random_op("StatefulTruncatedNormal", truncated_normal, by_variable),

      random_op("RandomUniformInt", integers_in_range, by_attributes),
      random_op("StatelessRandomUniformInt", integers_in_range, by_seed),
      random_op("StatelessRandomUniformIntV2", integers_in_range, by_key),
      random_op("StatefulUniformInt", integers_in_range, by_variable),

      random_op("NonDeterministicInts", any_integers, {.source = Seeding::Source::entropy}),
      random_op("StatelessRandomUniformFullInt", any_integers, by_seed),
      random_op("StatelessRandomUniformFullIntV2", any_integers, by_key),
      random_op("StatefulUniformFullInt", any_integers, by_variable),
  };
}

}  // namespace runnel
