#pragma once

// The sparse forms of an update, which run its recipe on some rows of the variables.

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "runnel/ops/variables/variable_update.h"

namespace runnel {

/// TensorFlow's ops differ on whether a row may have no elements.
enum class EmptyRows : uint8_t { allowed, refused };

/// Some updates of very short rows of floats or doubles, to be made one element at a time and in order.
struct ElementUpdates {
  DType dtype;
  std::span<const double> numbers;  // The value of each of the recipe's inputs that is a scalar.
  std::span<std::byte* const> variables;
  int gradient_input;
  const void* gradient;
  int64_t width;
  std::span<const int64_t> rows;     // The variables' row for each row of the gradient.
  std::span<const int64_t> entries;  // The rows of the gradient to apply.
};
using ElementLoop = std::function<void(const ElementUpdates&)>;

/// These ops take the inputs of the dense ones, and the rows' indices after the gradient.
struct RowForms {
  std::string_view ref_op;  // Empty if there is no such form.
  std::string_view resource_op;
  EmptyRows empty_rows = EmptyRows::allowed;
};

/// A row that is named twice is updated twice, in order. A bad index leaves the variables as they were.
void add_row_update_ops(OpTable& table, const VariableUpdate& update, const RowForms& forms,
                        ElementLoop (*element_loop)(const Attrs&));

}  // namespace runnel
