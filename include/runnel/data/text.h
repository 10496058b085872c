#pragma once

// Splitting strings. The other ops on them are in namespace `strings`.

#include <cstdint>
#include <string>
#include <string_view>

#include "runnel/functions/sparse_operand.h"

namespace runnel::data {

/// Splits each of a vector of strings at any of the bytes in `delimiters`, or into single bytes if there are none.
/// Row `i` of the result holds the pieces of string `i`.
SparseOperand<std::string> split_words(const Operand<std::string>& texts, std::string_view delimiters = " ",
                                       bool skip_empty = true);

/// The same as Python's `str.split`: at the whole of `separator`, or at runs of white space if that is empty, and at
/// most `max_splits` times unless that is negative.
SparseOperand<std::string> split_at(const Operand<std::string>& texts, std::string_view separator = "",
                                    int64_t max_splits = -1);

}  // namespace runnel::data
