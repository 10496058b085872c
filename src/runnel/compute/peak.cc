#include "runnel/compute/peak.h"

#include <algorithm>
#include <chrono>
#include <span>
#include <vector>

#include "runnel/base/memory.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/peak.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Returns how many operations it did. `value` goes in and out so that the compiler can skip none of them.
double multiply_add_registers(float& value) {
  constexpr int rounds = 1 << 19;
  constexpr int chains = 12;  // Enough to hide the latency of two units, and few enough for sixteen registers.
  const hn::ScalableTag<float> tag;
  const auto factor = hn::Set(tag, value);
  decltype(hn::Zero(tag)) sums[chains];
#pragma GCC unroll 12
  for (int i = 0; i < chains; ++i) sums[i] = hn::Set(tag, static_cast<float>(i));
  for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (auto& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
  auto total = hn::Zero(tag);
#pragma GCC unroll 12
  for (const auto& sum : sums) total = hn::Add(total, sum);
  value = hn::GetLane(hn::SumOfLanes(tag, total));
  return 2.0 * rounds * chains * static_cast<double>(hn::Lanes(tag));
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {
namespace {

HWY_EXPORT(multiply_add_registers);

/// Runs `work` once for each thread at a time, and gives the best rate of the amounts that it returns.
double best_rate(ThreadPool& pool, int attempts, FunctionRef<double(int64_t)> work) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> amounts(pool.threads());
  double best = 0;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    const Clock::time_point start = Clock::now();
    pool.run(pool.threads(), [&](int64_t share) { amounts[share] = work(share); });
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    best = std::max(best, amounts[0] * pool.threads() / elapsed.count());
  }
  return best;
}

/// One load brings in a whole line. A prefetcher keeps more lines in flight over several streams than over one.
void read_lines(std::span<const std::byte> bytes) {
  constexpr size_t streams = 4;
  const size_t length = bytes.size() / streams;
  const volatile std::byte* start = bytes.data();
  for (size_t at = 0; at < length; at += cache_line_bytes) {
    for (size_t stream = 0; stream < streams; ++stream) [[maybe_unused]]
      const std::byte loaded = start[stream * length + at];
  }
}

}  // namespace

double measure_peak_flops(ThreadPool& pool) {
  constexpr int attempts = 20;
  return best_rate(pool, attempts, [](int64_t) {
    float value = 0.5F;  // The chains converge on 1, and so meet no denormals.
    return HWY_DYNAMIC_DISPATCH(multiply_add_registers)(value);
  });
}

double measure_bandwidth(ThreadPool& pool) {
  constexpr int attempts = 5;
  constexpr size_t total_bytes = size_t{256} << 20;
  ScratchBuffer buffer;
  std::byte* memory = buffer.reserve(total_bytes);
  const size_t share_bytes = total_bytes / pool.threads();
  const auto bytes_of = [&](int64_t share) { return std::span(memory + share * share_bytes, share_bytes); };
  // Pages that were never written would all be one page of zeros.
  pool.run(pool.threads(), [&](int64_t share) { std::ranges::fill(bytes_of(share), std::byte{1}); });
  return best_rate(pool, attempts, [&](int64_t share) {
    read_lines(bytes_of(share));
    return static_cast<double>(share_bytes);
  });
}

}  // namespace runnel
#endif
