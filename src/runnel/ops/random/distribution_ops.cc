// Uniform and normal samples. Given seeds, they are the ones that TensorFlow draws, on any number of threads.

#include <algorithm>
#include <cstring>

#include "runnel/base/memory.h"
#include "runnel/compute/sampling.h"
#include "runnel/ops/array/stages.h"
#include "runnel/ops/random/seeding.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

using Block = Philox::Block;
using Kind = RandomFill::Kind;

constexpr int64_t integer_group_cycles = 16;

/// The 16-bit floats are drawn as float32 and then rounded. Uniform ones have only as many random bits as they keep.
RandomFill real_fill(Kind kind, DType dtype, int64_t count) {
  const int bits = dtype == DType::float16 ? 10 : dtype == DType::bfloat16 ? 7 : Philox::float_bits;
  return {dtype == DType::float64 ? dtype : DType::float32, kind, count, bits};
}

template <Kind Which>
void draw_reals(const Draw& draw) {
  fill_widened(draw, [&]<class Real>(Tensor& output) {
    const RandomFill fill = real_fill(Which, draw.context().output_dtype(0), output.size());
    draw_samples(fill, draw.reserve_for_output(), output.data(), draw.context().pool());
  });
}

template <Kind Which>
void add_real_stages(const ShapeContext& c, int stream, Stages& stages) {
  const RandomFill fill = real_fill(Which, c.output_dtype(0), c.output(0).size());
  const int drawn = stages.add(fill, {stream}, {fill.dtype, c.output(0)});
  stages.outputs = {add_cast(c, stages, drawn, c.output_dtype(0))};
}

template <class Bits, class Make>
void fill_integers(const Draw& draw, int64_t group_cycles, const Make& make) {
  const std::span samples(static_cast<Bits*>(draw.output().data()), draw.output().size());
  fill_batches(draw.reserve_for_output(), samples, 1, group_cycles, draw.context().pool(), make);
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
    fill_integers<Bits>(draw, uniform_group_cycles, make_bits<Bits>);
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
  fill_integers<Bits>(draw, integer_group_cycles, [=](Philox start, std::span<Bits> samples) {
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

constexpr Distribution uniform{
    .shape = fill_rule, .draw = draw_reals<Kind::uniform>, .add_stages = add_real_stages<Kind::uniform>};
constexpr Distribution normal{
    .shape = fill_rule, .draw = draw_reals<Kind::normal>, .add_stages = add_real_stages<Kind::normal>};
constexpr Distribution truncated_normal{.shape = fill_rule,
                                        .draw = draw_reals<Kind::truncated_normal>,
                                        .add_stages = add_real_stages<Kind::truncated_normal>};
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
