#include "runnel/compute/philox.h"

#include <Random123/philox.h>

#include <algorithm>
#include <cstring>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/philox.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "runnel/compute/vector_functions-inl.h"
#include "runnel/compute/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Block = Philox::Block;
using WordTag = hn::ScalableTag<uint32_t>;
using WideTag = hn::ScalableTag<uint64_t>;
using DoubleTag = hn::ScalableTag<double>;
using Wide = hn::Vec<WideTag>;
using Doubles = hn::Vec<DoubleTag>;

constexpr size_t lanes = hn::MaxLanes(WideTag());
// Blocks are made and turned into samples this many at a time, in the first-level cache.
constexpr size_t batch_blocks = 128;

/// One block in each lane. Only the low half of a lane counts, since that is what a widening multiplication reads.
struct Blocks {
  Wide w0, w1, w2, w3;
};

HWY_INLINE Wide low_product(Wide x, uint32_t factor) {
  return hn::MulEven(hn::BitCast(WordTag(), x), hn::Set(WordTag(), factor));
}

HWY_INLINE void mix(Blocks& b, Wide key0, Wide key1) {
  const Wide first = low_product(b.w0, PHILOX_M4x32_0);
  const Wide second = low_product(b.w2, PHILOX_M4x32_1);
  b = {hn::Xor(hn::ShiftRight<32>(second), hn::Xor(b.w1, key0)), second,
       hn::Xor(hn::ShiftRight<32>(first), hn::Xor(b.w3, key1)), first};
}

HWY_INLINE Wide join_words(Wide low, Wide high) {
  return hn::Or(hn::And(low, hn::Set(WideTag(), 0xffffffff)), hn::ShiftLeft<32>(high));
}

// A round waits for the one before, so several vectors are in flight at once.
constexpr size_t vectors_in_flight = HWY_TARGET == HWY_AVX3 ? 4 : 2;
constexpr size_t burst_blocks = vectors_in_flight * lanes;

/// Writes `burst_blocks` blocks, and moves each lane of `positions` on by as many steps.
HWY_INLINE void generate_burst(const Philox& start, Wide& positions, uint64_t step, Block* out) {
  const WideTag d;
  std::array<Blocks, vectors_in_flight> burst;
#pragma GCC unroll 4
  for (Blocks& b : burst) {
    b = {positions, hn::ShiftRight<32>(positions), hn::Set(d, start.stream), hn::Set(d, start.stream >> 32)};
    positions = hn::Add(positions, hn::Set(d, lanes * step));
  }
  Wide key0 = hn::Set(d, start.key);
  Wide key1 = hn::Set(d, start.key >> 32);
  for (int round = 0; round < PHILOX4x32_DEFAULT_ROUNDS; ++round) {
#pragma GCC unroll 4
    for (Blocks& b : burst) mix(b, key0, key1);
    key0 = hn::Add(key0, hn::Set(d, PHILOX_W32_0));
    key1 = hn::Add(key1, hn::Set(d, PHILOX_W32_1));
  }
#pragma GCC unroll 4
  for (const Blocks& b : burst) {
    std::array<uint64_t, 2 * lanes> pairs;
    hn::StoreInterleaved2(join_words(b.w0, b.w1), join_words(b.w2, b.w3), d, pairs.data());
    std::memcpy(out, pairs.data(), sizeof(pairs));
    out += lanes;
  }
}

void generate_blocks(Philox start, uint64_t step, std::span<Block> blocks) {
  size_t done = 0;
  // The vector loop does not carry into the counter's high half.
  if (start.skipped(blocks.size() * step).stream == start.stream) {
    std::array<uint64_t, lanes> first;
    for (size_t i = 0; i < lanes; ++i) first[i] = start.position + i * step;
    Wide positions = hn::LoadU(WideTag(), first.data());
    for (; done + burst_blocks <= blocks.size(); done += burst_blocks) {
      generate_burst(start, positions, step, &blocks[done]);
    }
  }
  for (; done < blocks.size(); ++done) blocks[done] = start.skipped(done * step).block();
}

/// `unit_float` or `unit_double` of one vector's worth of words.
template <class Real>
HWY_INLINE auto load_uniform(const std::byte* words, int bits) {
  const hn::ScalableTag<Real> d;
  const hn::RebindToUnsigned<decltype(d)> du;
  std::array<hn::TFromD<decltype(du)>, hn::MaxLanes(du)> raw;
  std::memcpy(raw.data(), words, sizeof(raw));
  auto random = hn::LoadU(du, raw.data());
  // A double's first word is its high one.
  if constexpr (std::is_same_v<Real, double>) random = hn::Or(hn::ShiftLeft<32>(random), hn::ShiftRight<32>(random));
  constexpr int mantissa_bits = vector_math::Format<Real>::mantissa_bits;
  const auto fraction =
      hn::And(hn::ShiftLeftSame(random, mantissa_bits - bits), hn::Set(du, (uint64_t{1} << mantissa_bits) - 1));
  return hn::Sub(hn::Or(hn::BitCast(d, fraction), hn::Set(d, 1)), hn::Set(d, 1));
}

/// For an angle in [0, 2 pi]. Taylor's series to term `Last` is taken within pi / 4 of a quarter turn.
template <int Last>
HWY_INLINE void sine_and_cosine(Doubles angle, Doubles& sine, Doubles& cosine) {
  const DoubleTag d;
  // The first part of pi / 2 is short enough that its product with the number of quarter turns is exact.
  constexpr double quarter_high = 0x1.921fb544p0;
  constexpr double quarter_low = 6.077100506506192e-11;
  const Doubles quarters = vector_math::nearest_product(d, angle, 2 * std::numbers::inv_pi);
  const Doubles r =
      hn::NegMulAdd(quarters, hn::Set(d, quarter_low), hn::NegMulAdd(quarters, hn::Set(d, quarter_high), angle));
  const Doubles r2 = hn::Mul(r, r);
  const Doubles s =
      hn::MulAdd(hn::Mul(r, r2), vector_math::polynomial<vector_math::sine_coefficient, 1, Last>(d, r2), r);
  const Doubles c = vector_math::polynomial<vector_math::cosine_coefficient, 0, Last>(d, r2);
  // The cosine and sine of the quarter turns, each 0, 1 or -1, rotate the pair exactly.
  const Doubles one = hn::Set(d, 1);
  const Doubles turn_cosine = hn::Sub(hn::Abs(hn::Sub(quarters, hn::Set(d, 2))), one);
  const Doubles turn_sine = hn::CopySign(hn::Sub(one, hn::Abs(turn_cosine)), hn::Sub(hn::Set(d, 2), quarters));
  sine = hn::MulAdd(s, turn_cosine, hn::Mul(c, turn_sine));
  cosine = hn::NegMulAdd(s, turn_sine, hn::Mul(c, turn_cosine));
}

template <class V>
HWY_INLINE Doubles widen(V x) {
  if constexpr (std::is_same_v<V, Doubles>) {
    return x;
  } else {
    return hn::PromoteTo(DoubleTag(), x);
  }
}

template <class Real>
HWY_INLINE auto narrow(Doubles x) {
  if constexpr (std::is_same_v<Real, double>) {
    return x;
  } else {
    return hn::DemoteTo(hn::Rebind<Real, DoubleTag>(), x);
  }
}

/// Turns `lanes` pairs of uniform samples into normal ones. The functions of floats are worked out in double and then
/// rounded, so they are the C library's, and so TensorFlow's, except where that library rounds the wrong way.
template <class Real>
HWY_INLINE void box_muller(Real* pairs) {
  const hn::Rebind<Real, DoubleTag> d;
  constexpr auto smallest = static_cast<Real>(1e-7);  // Keeps the logarithm finite.
  hn::Vec<decltype(d)> first;
  hn::Vec<decltype(d)> second;
  hn::LoadInterleaved2(d, pairs, first, second);
  const auto logarithm = narrow<Real>(vector_math::log(DoubleTag(), widen(hn::Max(first, hn::Set(d, smallest)))));
  const auto radius = hn::Sqrt(hn::Mul(logarithm, hn::Set(d, -2)));
  const auto angle = narrow<Real>(hn::Mul(widen(second), hn::Set(DoubleTag(), 2 * std::numbers::pi)));
  Doubles sine;
  Doubles cosine;
  sine_and_cosine<std::is_same_v<Real, float> ? 6 : 8>(widen(angle), sine, cosine);
  hn::StoreInterleaved2(hn::Mul(radius, narrow<Real>(sine)), hn::Mul(radius, narrow<Real>(cosine)), d, pairs);
}

/// What to make of a stream's blocks.
struct Recipe {
  uint64_t step;
  int bits;
  bool normal;
};

/// Makes at least `count` samples, at most a batch's. `samples` must have room for a whole batch.
template <class Real>
void make_batch(Philox start, Recipe recipe, size_t count, Real* samples) {
  const hn::ScalableTag<Real> d;
  constexpr size_t per_block = sizeof(Block) / sizeof(Real);
  constexpr size_t per_transform = 2 * lanes;
  const size_t used = (count + per_block - 1) / per_block;
  const size_t padded = (count + per_transform - 1) / per_transform * per_transform;
  HWY_ALIGN std::array<Block, batch_blocks> blocks;
  generate_blocks(start, recipe.step, std::span(blocks).first(used));
  for (size_t i = used; i * per_block < padded; ++i) blocks[i] = {};
  const std::byte* const words = std::as_bytes(std::span(blocks)).data();
  for (size_t i = 0; i < padded; i += hn::Lanes(d)) {
    hn::StoreU(load_uniform<Real>(words + i * sizeof(Real), recipe.bits), d, samples + i);
  }
  if (!recipe.normal) return;
  for (size_t i = 0; i < padded; i += per_transform) box_muller(samples + i);
}

template <class Real>
void make_samples(Philox start, Recipe recipe, std::span<Real> samples) {
  constexpr size_t batch = batch_blocks * sizeof(Block) / sizeof(Real);
  for (; samples.size() >= batch; samples = samples.subspan(batch)) {
    make_batch(start, recipe, batch, samples.data());
    start = start.skipped(batch_blocks * recipe.step);
  }
  if (samples.empty()) return;
  std::array<Real, batch> rest;
  make_batch(start, recipe, samples.size(), rest.data());
  std::copy_n(rest.begin(), samples.size(), samples.begin());
}

void make_floats(Philox start, uint64_t step, int bits, bool normal, std::span<float> samples) {
  make_samples(start, {step, bits, normal}, samples);
}

void make_doubles(Philox start, uint64_t step, bool normal, std::span<double> samples) {
  make_samples(start, {step, vector_math::Format<double>::mantissa_bits, normal}, samples);
}

}  // namespace
}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(generate_blocks);
HWY_EXPORT(make_floats);
HWY_EXPORT(make_doubles);

Philox::Block Philox::block() const {
  const auto low = [](uint64_t value) { return static_cast<uint32_t>(value); };
  const philox4x32_ctr_t counter{{low(position), low(position >> 32), low(stream), low(stream >> 32)}};
  const philox4x32_key_t key_words{{low(key), low(key >> 32)}};
  return std::bit_cast<Block>(philox4x32(counter, key_words));
}

void Philox::generate(std::span<Block> blocks, uint64_t step) const {
  HWY_DYNAMIC_DISPATCH(generate_blocks)(*this, step, blocks);
}

void Philox::uniform(std::span<float> samples, int bits) const {
  HWY_DYNAMIC_DISPATCH(make_floats)(*this, 1, bits, false, samples);
}

void Philox::uniform(std::span<double> samples) const { HWY_DYNAMIC_DISPATCH(make_doubles)(*this, 1, false, samples); }

void Philox::normal(std::span<float> samples, uint64_t step) const {
  HWY_DYNAMIC_DISPATCH(make_floats)(*this, step, float_bits, true, samples);
}

void Philox::normal(std::span<double> samples, uint64_t step) const {
  HWY_DYNAMIC_DISPATCH(make_doubles)(*this, step, true, samples);
}

}  // namespace runnel
#endif
