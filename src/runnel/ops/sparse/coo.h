#pragma once

// A sparse tensor in coordinate form: a matrix of indices, a vector of values and a dense shape.

#include "runnel/graph/operand.h"
#include "runnel/ops/sparse/entries.h"

namespace runnel {

/// The number of entries and the rank, either of which may be `unknown`.
struct CooSizes {
  /// Throws `InvalidArgument` unless tensors of these shapes can make one sparse tensor.
  static CooSizes of(const Shape& indices, const Shape& values, const Shape& dense_shape);
  /// For three inputs in a row.
  static CooSizes of(const ShapeContext& c, int first_input) {
    return of(c.shape(first_input), c.shape(first_input + 1), c.shape(first_input + 2));
  }

  /// Sets the shapes of the first three outputs, or of two if there are no more.
  void set_outputs(ShapeContext& c) const;

  int64_t count;
  int64_t rank;
};

/// The rank that two sparse tensors share. Throws `InvalidArgument` if they differ.
int64_t common_rank(int64_t a, int64_t b);

/// The product of the sizes need not fit in 63 bits.
struct Coo {
  /// Checks that the parts suit one another and that no size is negative, but not the indices.
  static Coo from(const Tensor& indices, const Tensor& values, const Tensor& dense_shape);
  static Coo from(const KernelContext& c, int first_input) {
    return from(c.input(first_input), c.input(first_input + 1), c.input(first_input + 2));
  }
  /// The same, and checks that each index lies inside the shape.
  static Coo checked(const KernelContext& c, int first_input);

  int64_t count() const { return indices.count(); }
  int rank() const { return static_cast<int>(sizes.size()); }
  Tensor dense_shape() const { return Tensor::from<int64_t>(sizes, {rank()}); }

  Coo only(std::span<const int64_t> entries, ThreadPool& pool) const;
  /// In row-major order.
  Coo sorted(ThreadPool& pool) const { return indices.is_sorted() ? *this : only(indices.sorted_order(), pool); }

  /// Gives the parts as outputs that are `step` apart. The shape is left out if the op has no output for it.
  void set_outputs(KernelContext& c, int first_output = 0, int step = 1) const;

  IndexMatrix indices;
  Tensor values;
  Dims sizes;
};

/// For gradients: the values that a sparse tensor has at the `wanted` indices, and zeros where it has none.
AnyOperand values_at(const AnyOperand& wanted, const AnyOperand& indices, const AnyOperand& values);

/// For gradients: the indices that `SparseReorder` gives, and what puts values in that order back in their own.
struct Reordering {
  Reordering(const AnyOperand& original, const AnyOperand& dense_shape);
  AnyOperand undo(const AnyOperand& sorted_values) const;

  AnyOperand indices;
  AnyOperand sources;
};

}  // namespace runnel
