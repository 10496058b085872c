#pragma once

// The sparse forms of an update, which run its recipe on some rows of the variables.

#include <cstdint>
#include <string_view>

#include "runnel/ops/variables/variable_update.h"

namespace runnel {

/// TensorFlow's ops differ on whether a row may have no elements.
enum class EmptyRows : uint8_t { allowed, refused };

/// These ops take the inputs of the dense ones, and the rows' indices after the gradient.
struct RowForms {
  std::string_view ref_op;  // Empty if there is no such form.
  std::string_view resource_op;
  EmptyRows empty_rows = EmptyRows::allowed;
};

/// A row that is named twice is updated twice, in order. A bad index leaves the variables as they were.
void add_row_update_ops(OpTable& table, const VariableUpdate& update, const RowForms& forms);

}  // namespace runnel
