#pragma once

#include <optional>

#include "runnel/compute/step.h"

namespace runnel {

/// Many tiny products, side by side in each vector, or nothing where tiles would be faster. The rows of a tall product
/// count as many. `T` is float or double, and the output is not empty.
template <class T>
std::optional<Step> prepare_tiny_matmul(const MatMul& product);

}  // namespace runnel
