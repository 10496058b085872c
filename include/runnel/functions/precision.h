#pragma once

// Choosing among element types. Booleans come first, then integers, reals and complex numbers, each by width. Of one
// width, the unsigned integer comes first, and bfloat16 before float16. No op converts its inputs: use `cast`.

#include <vector>

#include "runnel/tensor/dtype.h"

namespace runnel {

/// The last of `dtypes` in that order. Throws `InvalidArgument` if there is none, or one is not in the order.
DType most_precise_dtype(const std::vector<DType>& dtypes);
/// The first of `dtypes` in that order.
DType least_precise_dtype(const std::vector<DType>& dtypes);

}  // namespace runnel
