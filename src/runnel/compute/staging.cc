#include "runnel/compute/staging.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <cstring>

#include "runnel/base/memory.h"

namespace runnel {
namespace {

constexpr size_t chunk_bytes = 4096;
constexpr int64_t chunk_cycles = 1000;
constexpr size_t min_streamed_bytes = size_t{64} << 10;

/// A device takes three times as long over lines that it has to pull out of the cores' caches.
void copy_past_caches(std::byte* to, const std::byte* from, size_t bytes) {
  size_t done = 0;
#ifdef __SSE2__
  // NOLINTBEGIN(portability-simd-intrinsics): every x86-64 has these, so there is no instruction set to pick.
  for (; done + sizeof(__m128i) <= bytes; done += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done)));
  }
  _mm_sfence();
  // NOLINTEND(portability-simd-intrinsics)
#endif
  std::memcpy(to + done, from + done, bytes - done);
}

}  // namespace

Step prepare_staging(size_t bytes, NextReader reader) {
  const bool streams = reader == NextReader::device && bytes >= min_streamed_bytes;
  return {.run = [bytes, streams](const StepArgs& args) {
    args.pool.for_ranges(static_cast<int64_t>(ceil_div(bytes, chunk_bytes)), chunk_cycles,
                         [&](int64_t begin, int64_t end) {
                           const size_t first = begin * chunk_bytes;
                           const size_t count = std::min(end * chunk_bytes, bytes) - first;
                           std::byte* to = static_cast<std::byte*>(args.outputs[0]) + first;
                           const std::byte* from = static_cast<const std::byte*>(args.inputs[0]) + first;
                           if (streams) return copy_past_caches(to, from, count);
                           std::memcpy(to, from, count);
                         });
  }};
}

}  // namespace runnel
