#pragma once

#include <string>
#include <string_view>

#include "runnel/tensor/tensor.h"

namespace runnel {

/// Reads an IDX file, the format of MNIST and its kin, whether gzipped or not.
///
/// Throws `NotFound` if it is missing, and `DataLoss` if it is cut off, damaged or longer than its header says. The
/// message ends with `advice`, which can say where the file comes from.
Tensor read_idx(const std::string& path, std::string_view advice = {});

}  // namespace runnel
