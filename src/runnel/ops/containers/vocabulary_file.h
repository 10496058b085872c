#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "runnel/tensor/tensor.h"

namespace runnel {

/// How a text file gives one key and one value on each line.
struct VocabularyFormat {
  static constexpr int64_t whole_line = -2;
  static constexpr int64_t line_number = -1;

  /// Each is one of those two, or a column counted from 0.
  int64_t key_column;
  int64_t value_column;
  char delimiter;
  /// Later lines are not read, and fewer are an error. -1 for all.
  int64_t line_count;
  /// Is added to line numbers.
  int64_t offset;
};

/// The keys and the values.
std::pair<Tensor, Tensor> read_vocabulary(const std::string& path, const VocabularyFormat& format, DType key_dtype,
                                          DType value_dtype);

}  // namespace runnel
