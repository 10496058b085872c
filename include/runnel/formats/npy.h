#pragma once

#include <string>

#include "runnel/tensor/tensor.h"

namespace runnel {

/// Reads a file that `numpy.save` wrote: booleans, numbers, or strings (of which Unicode ones become UTF-8), in either
/// byte order and either axis order. Throws `DataLoss` if it is cut off, and `InvalidArgument` if it is anything else.
Tensor read_npy(const std::string& path);

/// Writes a file for `numpy.load`, atomically. NumPy lacks some types: bfloat16 is widened to float32, and a quantized
/// type is written as its integers. Strings are padded with zero bytes, so they lose any that they end in.
void write_npy(const std::string& path, const Tensor& tensor);

}  // namespace runnel
