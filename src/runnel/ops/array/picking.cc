#include "runnel/ops/array/picking.h"

#include <algorithm>

#include "runnel/ops/array/moving.h"

namespace runnel {

void check_rows(std::span<const int64_t> rows, int64_t count, std::string_view what) {
  const auto bad = std::ranges::find_if(rows, [&](int64_t row) { return row < 0 || row >= count; });
  if (bad == rows.end()) return;
  throw InvalidArgument("{} {}, at position {}, is not in [0, {})", what, *bad, bad - rows.begin(), count);
}

Tensor gathered(const Tensor& from, int axis, std::span<const int64_t> rows, ThreadPool& pool) {
  Tensor result(from.dtype(), with_size(from.shape(), axis, std::ssize(rows)));
  gather_rows(from, AroundAxis(from.shape(), axis), rows, result, pool);
  return result;
}

}  // namespace runnel
