#pragma once

#include "runnel/tensor/tensor.h"

namespace runnel::cli {

/// The same numbers as another type. Floats may be rounded to narrower floats. Any other change of a value, such as
/// losing a fraction or overflowing, throws `InvalidArgument`.
Tensor convert_numbers(const Tensor& tensor, DType dtype);

}  // namespace runnel::cli
