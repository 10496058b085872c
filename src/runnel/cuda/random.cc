#include <Random123/philox.h>

#include "runnel/compute/sampling.h"
#include "runnel/cuda/generated.h"
#include "runnel/cuda/source.h"

namespace runnel::cuda {
namespace {

// Each thread makes one group of samples, with the numbers that compute/philox.cc and sampling.cc give it.
constexpr std::string_view random_source = R"cuda(
constexpr int group_size = 16 / sizeof(T);
using Group = Pack<T, group_size>;

Pack<u32, 4> block_at(const u64* start, u64 skipped) {
  const u64 position = start[2] + skipped, stream = start[1] + (position < skipped);
  Pack<u32, 4> b{{u32(position), u32(position >> 32), u32(stream), u32(stream >> 32)}};
  u32 key0 = u32(start[0]), key1 = u32(start[0] >> 32);
  UNROLL for (int round = 0; round < rounds; ++round, key0 += key_step0, key1 += key_step1) {
    const u64 first = u64(b.at[0]) * factor0, second = u64(b.at[2]) * factor1;
    b = {{u32(second >> 32) ^ b.at[1] ^ key0, u32(second), u32(first >> 32) ^ b.at[3] ^ key1, u32(first)}};
  }
  return b;
}

template <class T> Group uniform(Pack<u32, 4> b) {
  Group samples;
  UNROLL for (int i = 0; i < group_size; ++i) {
    if constexpr (same<T, float>) samples.at[i] = from_bits<T>(0x3f800000 | (b.at[i] << (23 - bits) & 0x7fffff)) - 1;
    else if constexpr (sizeof(T) == 4) samples.at[i] = T(b.at[i]);
    else if constexpr (!is_real<T>) samples.at[i] = T(u64(b.at[2 * i + 1]) << 32 | b.at[2 * i]);
    else samples.at[i] = from_bits<T>(u64(0x3ff00000 | (b.at[2 * i] & 0xfffff)) << 32 | b.at[2 * i + 1]) - 1;
  }
  return samples;
}

template <class T> Pack<T, group_size> shaped(Pack<T, group_size> samples) {
  if constexpr (is_real<T> && !is_uniform) UNROLL for (int i = 0; i < group_size; i += 2) {
    const T radius = sqrt(T(log(double(op_max(samples.at[i], T(1e-7))))) * -2);
    const double angle = T(samples.at[i + 1] * 6.283185307179586);
    samples.at[i] = radius * T(sin(angle));
    samples.at[i + 1] = radius * T(cos(angle));
  }
  return samples;
}

extern "C" __global__ void run(const u64* start, T* __restrict__ out, i64 count) {
  start_kernel();
  const i64 group = i64(blockIdx.x) * 256 + threadIdx.x;
  i64 at = group * group_size;
  const i64 end = op_min(at + group_size, count);
  for (u64 block = group * group_step; at < end; ++block) {
    const Group samples = shaped(uniform<T>(block_at(start, block)));
    if (!is_truncated && end - at == group_size) return store(out + at, samples);
    UNROLL for (int i = 0; i < group_size; ++i) {
      if (at < end && (!is_truncated || op_abs(samples.at[i]) < 2)) out[at++] = samples.at[i];
    }
  }
}
)cuda";

}  // namespace

Step generate(const RandomFill& fill, const Queue& queue) {
  using Kind = RandomFill::Kind;
  const std::string source =
      index_types(0) +
      constants({{"rounds", PHILOX4x32_DEFAULT_ROUNDS},
                 {"bits", fill.kind == Kind::uniform ? fill.bits : Philox::float_bits},
                 {"group_step", group_step(fill)},
                 {"is_uniform", fill.kind == Kind::uniform},
                 {"is_truncated", fill.kind == Kind::truncated_normal}}) +
      fmt::format("constexpr u32 factor0 = {}, factor1 = {}, key_step0 = {}, key_step1 = {};\nusing T = {};{}",
                  PHILOX_M4x32_0, PHILOX_M4x32_1, PHILOX_W32_0, PHILOX_W32_1, type_name(fill.dtype), random_source);
  const int64_t groups = ceil_div(fill.count, static_cast<int64_t>(sizeof(Philox::Block) / size_of(fill.dtype)));
  return kernel_step(queue, source, {.grid = grid_for(groups), .numbers = {fill.count}});
}

}  // namespace runnel::cuda
