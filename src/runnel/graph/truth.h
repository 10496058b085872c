#pragma once

#include "runnel/tensor/tensor.h"

namespace runnel {

/// A scalar is true if it is not zero or the empty string, and any other tensor if it has elements.
bool is_true(const Tensor& condition);

}  // namespace runnel
