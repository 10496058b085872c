#pragma once

#include "runnel/base/function_ref.h"
#include "support/tensor_testing.h"

namespace runnel {

/// The slopes of `value` along each element of `point`, which it must read, and which is left as it was. For a complex
/// element, the slope along each part is that part of the result. `is_single` says that `value` rounds to float.
Tensor central_differences(const Tensor& point, bool is_single, FunctionRef<double()> value);

/// How far a true gradient may lie from those.
inline Tolerance difference_tolerance(bool is_single) {
  return is_single ? Tolerance{2e-3, 1e-2} : Tolerance{1e-6, 1e-6};
}

}  // namespace runnel
