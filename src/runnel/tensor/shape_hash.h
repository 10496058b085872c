#pragma once

#include "runnel/base/hash.h"
#include "runnel/tensor/tensor.h"

namespace runnel {

/// Folds the shape of a tensor, which may be invalid, into a running hash.
inline size_t hash_with_shape(size_t hash, const Tensor& tensor) {
  if (!tensor.valid()) return hash;
  for (const int64_t size : tensor.shape()) hash = hash_combine(hash + 1, size);
  return hash;
}

}  // namespace runnel
