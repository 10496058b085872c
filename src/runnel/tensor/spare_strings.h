#pragma once

// Constructing, allocating and freeing a string cost more than most ops spend on it, and the first and last are done by
// one thread for all. So an op's freed result is kept whole, for the same op to overwrite.

#include <string_view>

#include "runnel/tensor/tensor.h"

namespace runnel {

/// Strings that may hold the text of an earlier result of `maker`. Each must be overwritten as string_writing.h does
/// it, which also frees memory that the new text is too short for.
Tensor strings_to_overwrite(std::string_view maker, Shape shape);

void free_spare_strings();

/// For the result of `Tensor::wrap`, where its `release` is all that owns the elements.
Tensor as_owned(Tensor wrapped);

}  // namespace runnel
