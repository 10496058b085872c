#include "runnel/ops/array/index_cast.h"

#include "runnel/compute/map/loops.h"

namespace runnel {

Tensor cast_indices(const Tensor& indices, DType dtype, ThreadPool& pool) {
  if (indices.dtype() == dtype) return indices;
  Tensor result(dtype, indices.shape());
  const map::Loop cast = map::find_cast(indices.dtype(), dtype);
  pool.for_ranges(result.size(), 1, [&](int64_t first, int64_t last) {
    cast(&result.bytes()[first * size_of(dtype)], &indices.bytes()[first * size_of(indices.dtype())], nullptr, nullptr,
         last - first, 0);
  });
  return result;
}

}  // namespace runnel
