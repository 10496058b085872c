#include "runnel/ops/array/top_k.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runnel/ops/array/moving.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {
namespace {

/// The largest come first, NaN before all, and the earlier of two that are equal.
template <class T>
void find_largest(std::span<const T> row, std::span<int64_t> found, std::vector<int64_t>& order) {
  const auto precedes = [&](int64_t a, int64_t b) {
    if (row[a] > row[b]) return true;
    if (row[a] < row[b]) return false;
    if constexpr (std::is_floating_point_v<T>) {
      if (std::isnan(row[a]) != std::isnan(row[b])) return std::isnan(row[a]);
    }
    return a < b;
  };
  order.resize(row.size());
  std::iota(order.begin(), order.end(), 0);
  const auto last = order.begin() + std::ssize(found);
  // A heap turns most elements away with one comparison, but is slow to take many.
  if (found.size() * 8 < row.size()) {
    std::partial_sort(order.begin(), last, order.end(), precedes);
  } else {
    std::sort(order.begin(), order.end(), precedes);
  }
  std::copy(order.begin(), last, found.begin());
}

}  // namespace

Tensor sort_keys(const Tensor& tensor, ThreadPool& pool) {
  if (SortKeys::dtypes.contains(tensor.dtype())) return tensor;
  return converted(tensor, integers.contains(tensor.dtype()) ? DType::int64 : DType::float32, tensor.shape(), pool);
}

Tensor take_top_k(const Tensor& input, Tensor& values, ThreadPool& pool) {
  Tensor places(DType::int64, values.shape());
  if (values.size() == 0) return places;
  const int64_t length = input.shape()[-1];
  const int64_t k = values.shape()[-1];
  const Tensor keys = sort_keys(input, pool);
  dispatch<SortKeys>(keys.dtype(), [&]<class T>() {
    pool.for_ranges(values.size() / k, 8 * length + 64 * k, [&](int64_t first, int64_t last) {
      std::vector<int64_t> order;
      for (int64_t row = first; row < last; ++row) {
        const std::span<int64_t> found = places.values<int64_t>().subspan(row * k, k);
        find_largest(keys.values<T>().subspan(row * length, length), found, order);
        Tensor part = values.view(row * k, {k});
        gather_rows(input.view(row * length, {length}), AroundAxis({length}, 0), found, part, ThreadPool::serial());
      }
    });
  });
  return places;
}

}  // namespace runnel
