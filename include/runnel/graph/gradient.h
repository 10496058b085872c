#pragma once

#include <utility>

#include "runnel/graph/operand.h"

namespace runnel {

/// A tensor that is zero but for some rows: `values[i]` is added to row `indices[i]`. A row may be named many times.
struct IndexedSlices {
  AnyOperand values;
  AnyOperand indices;      // A vector of int64.
  AnyOperand dense_shape;  // A vector of int64.
};

/// A gradient in the form in which it was computed: dense, as indexed slices, or none at all.
class Gradient {
 public:
  Gradient() = default;
  Gradient(AnyOperand dense) : parts_{.values = std::move(dense)} {}
  Gradient(IndexedSlices slices) : parts_(std::move(slices)) {}

  bool valid() const { return parts_.values.valid(); }
  bool is_sparse() const { return parts_.indices.valid(); }
  /// Throws `InvalidArgument` unless it is sparse.
  const IndexedSlices& slices() const;
  /// Each call sums a sparse gradient's rows anew. No gradient gives an invalid operand.
  AnyOperand dense() const;

 private:
  IndexedSlices parts_;
};

}  // namespace runnel
