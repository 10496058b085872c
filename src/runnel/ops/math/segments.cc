#include "runnel/ops/math/segments.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "runnel/compute/map/loops.h"
#include "runnel/ops/array/moving.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {

int64_t count_sorted_segments(std::span<const int64_t> ids, const Tensor& input) {
  // Once the signs are known to be clear, so is that of a difference unless the ids fall.
  uint64_t signs = ids.empty() ? 0 : ids[0];
#pragma GCC unroll 4
  for (size_t i = 1; i < ids.size(); ++i) signs |= ids[i] | (static_cast<uint64_t>(ids[i]) - ids[i - 1]);
  if (signs > INT64_MAX) {
    throw InvalidArgument("the segment ids must be sorted and not negative, but they are {}", input);
  }
  return ids.empty() ? 0 : add_sizes(ids.back(), 1);
}

std::vector<int64_t> count_ids(std::span<const int64_t> ids, int64_t first, int64_t last) {
  // Marking where each run ends needs no branch, and no step waits for the one before.
  const std::span<const int64_t> own(std::ranges::lower_bound(ids, first), std::ranges::lower_bound(ids, last));
  std::vector<int64_t> counts(last - first);
  for (int64_t i = 0; i < std::ssize(own); ++i) counts[own[i] - first] = i + 1;
  for (int64_t start = 0; int64_t& count : counts) {
    const int64_t end = std::max(count, start);
    count = end - std::exchange(start, end);
  }
  return counts;
}

void divide_rows(Tensor& sums, int64_t first, std::span<const int64_t> counts, Divisor divisor) {
  if (divisor == Divisor::one || sums.size() == 0) return;
  const int64_t width = sums.size() / sums.shape()[0];
  const map::Loop divide = map::find_loop(ScalarOp::div, sums.dtype());
  dispatch<Types<float, double>>(sums.dtype(), [&]<class T>() {
    constexpr int64_t worth_a_call = 8;
    T* row = sums.values<T>().data() + first * width;
    for (const int64_t count : counts) {
      const auto terms = static_cast<T>(std::max<int64_t>(count, 1));
      const T by = divisor == Divisor::count ? terms : std::sqrt(terms);
      if (width >= worth_a_call) {
        divide(row, row, &by, nullptr, width, 2);
      } else {
        for (T& sum : std::span(row, width)) sum /= by;
      }
      row += width;
    }
  });
}

void total_in_parts(Tensor& totals, ScalarOp combiner, int64_t count, int64_t item_cycles, ThreadPool& pool,
                    FunctionRef<void(int64_t, int64_t, Tensor&)> total) {
  constexpr int64_t most_parts = 8;
  constexpr int64_t least_part_cycles = 16'000;
  const int64_t worthwhile = count * item_cycles / std::max(least_part_cycles, 2 * totals.size());
  const auto parts = static_cast<int64_t>(std::bit_floor<uint64_t>(std::min({worthwhile, most_parts, count})));
  if (parts < 2) return total(0, count, totals);
  std::array<Tensor, most_parts> own{totals};
  pool.run(parts, [&](int64_t part) {
    if (part > 0) own[part] = Tensor(totals.dtype(), totals.shape());
    total(count * part / parts, count * (part + 1) / parts, own[part]);
  });
  const map::Loop combine = map::find_loop(combiner, totals.dtype());
  for (int64_t part = 1; part < parts; ++part) {
    combine(totals.data(), totals.data(), own[part].data(), nullptr, totals.size(), 0);
  }
}

}  // namespace runnel
