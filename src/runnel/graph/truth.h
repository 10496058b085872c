#pragma once

#include "runnel/tensor/tensor.h"

namespace runnel {

/// A scalar is true if it is not zero or the empty string, and any other tensor if it has elements.
bool is_true(const Tensor& condition);

/// Which of `count` branches `If` or `Case` takes. An index out of range picks the last.
size_t pick_branch(const Tensor& choice, bool is_index, size_t count);

}  // namespace runnel
