#pragma once

// Constructing, allocating and freeing a string cost more than most ops spend on it, and the first and last are done by
// one thread for all. So an op's freed result is kept whole, for the same op to overwrite.

#include <string_view>

#include "runnel/tensor/tensor.h"

namespace runnel {

/// What is worth keeping, here and in the C API. The C library's own cache serves fewer strings.
inline constexpr int min_spare_strings = 16;
inline constexpr size_t max_spare_string_bytes = size_t{256} << 20;

/// Strings that may hold the text of an earlier result of `maker`. Each must be overwritten as string_writing.h does
/// it, which also frees memory that the new text is too short for.
Tensor strings_to_overwrite(std::string_view maker, Shape shape);

void free_spare_strings();

}  // namespace runnel
