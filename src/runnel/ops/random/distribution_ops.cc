// Uniform and normal samples. Given seeds, they are the ones that TensorFlow draws, on any number of threads.

#include "runnel/compute/map/values.h"
#include "runnel/compute/sampling.h"
#include "runnel/ops/array/stages.h"
#include "runnel/ops/random/seeding.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

using Kind = RandomFill::Kind;

constexpr int64_t integer_group_cycles = 16;

/// The 16-bit floats are drawn as float32 and then rounded. Uniform ones have only as many random bits as they keep.
RandomFill real_fill(Kind kind, DType dtype, int64_t count) {
  const int bits = dtype == DType::float16 ? 10 : dtype == DType::bfloat16 ? 7 : Philox::float_bits;
  return {map::computed_type(dtype), kind, count, bits};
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

void draw_bits(const Draw& draw) {
  Tensor& output = draw.output();
  if (!WideIntegers::dtypes.contains(output.dtype())) throw_unsupported(output.dtype(), WideIntegers::dtypes);
  draw_samples({.dtype = output.dtype(), .count = output.size()}, draw.reserve_for_output(), output.data(),
               draw.context().pool());
}

void add_bits_stage(const ShapeContext& c, int stream, Stages& stages) {
  const RandomFill fill{.dtype = c.output_dtype(0), .count = c.output(0).size()};
  stages.outputs = {stages.add(fill, {stream}, {fill.dtype, c.output(0)})};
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
  const std::span all(static_cast<Bits*>(draw.output().data()), draw.output().size());
  fill_batches(draw.reserve_for_output(), all, 1, integer_group_cycles, draw.context().pool(),
               [=](Philox start, std::span<Bits> samples) {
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
constexpr Distribution any_integers{
    .shape = fill_rule, .draw = draw_bits, .add_stages = add_bits_stage, .staged_types = WideIntegers::dtypes};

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
