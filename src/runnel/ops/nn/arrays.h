#pragma once

// Arithmetic on whole tensors, for kernels that are made of several primitives.
//
// The classes are prepared once and run at each step of a sequence. To them, a tensor of rank 3 is a matrix for each
// step, a matrix is the same at every step, and a vector is the same for every row.
//
// A kernel that touches elements only through these can be recorded for a device: see stage_recorder.h.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "runnel/base/memory.h"
#include "runnel/compute/expr_math.h"
#include "runnel/compute/step.h"
#include "runnel/compute/strided_copy.h"
#include "runnel/graph/op_spec.h"

namespace runnel {

using Tensors = std::vector<Tensor>;

/// A kernel that gives `compute` its inputs with the 16-bit floats widened to float, and narrows what that returns.
Kernel widened_kernel(std::function<Tensors(const Tensors& inputs, KernelContext& context)> compute);

/// `tensor` with the axis `from` taken out and put back at `to`. It is not copied if those are the same.
Tensor with_axis_moved(const Tensor& tensor, int from, int to, ThreadPool& pool);

/// All the axes but the last as one.
Tensor as_matrix(const Tensor& tensor);

/// The elements of `parts`, one after another, under `shape`.
Tensor joined(std::span<const Tensor> parts, Shape shape);

/// Between tensors of one type and size.
void copy_into(const Tensor& from, Tensor to);
Tensor copied(const Tensor& tensor);
Tensor zeros_of(DType dtype, const Shape& shape);

/// For each row that is not marked in `is_kept`, gives `target` that row of `source`, or zeros if that is invalid.
void replace_rows(Tensor target, const Tensor& source, const Tensor& is_kept);

/// `compute(input)`, which must give a `result`, for a little work that is not made of primitives.
Tensor computed_on_host(const Tensor& input, const TensorSpec& result, std::function<Tensor(const Tensor&)> compute);

/// Elementwise arithmetic over a matrix.
class MatrixMap {
 public:
  MatrixMap(int64_t rows, int64_t columns, ThreadPool& pool) : map_{.shape = {rows, columns}}, pool_(pool) {}
  /// Over `as_matrix` of a tensor of this shape.
  MatrixMap(const Shape& shape, ThreadPool& pool)
      : MatrixMap(shape.slice(0, shape.rank() - 1).size(), shape[-1], pool) {}

  /// The elements of an array, or of one of the blocks of the map's width that lie side by side in it.
  Expr read(const Tensor& array, int64_t block = 0);
  void write(const Tensor& array, const Expr& value);
  /// Writes one block for each value.
  void write_blocks(const Tensor& array, std::span<const Expr> values);

  /// Does the writes. None may be added afterwards. At step 0, a map may span all the rows of a tensor of any rank.
  void run(int64_t step = 0);

  /// These run at once, apart from the writes.
  Tensor evaluate(const Expr& value) const;
  Tensor column_sums(const Expr& value) const;

 private:
  /// A map's outputs are dense, so blocks are written one after another and then moved side by side.
  struct Blocks {
    Tensor stacked;
    Tensor target;
    StridedCopy interleave;
  };

  void record(int64_t step) const;
  Tensor run_once(const Expr& value, std::optional<Map::Reduction> reduction, Shape shape) const;

  Map map_;
  ThreadPool& pool_;
  Tensors inputs_;
  Tensors outputs_;
  std::vector<Blocks> blocks_;
  Step step_;
  ScratchBuffer scratch_;
};

/// A matrix on the right of a product.
struct Factor {
  Tensor matrix;
  bool is_transposed = false;

  int64_t rows() const { return matrix.shape()[is_transposed ? 1 : 0]; }
  int64_t columns() const { return matrix.shape()[is_transposed ? 0 : 1]; }
  Factor transposed() const { return {matrix, !is_transposed}; }
};

/// `result = left * right + bias`, where the bias may be an invalid tensor. `right` is packed once for all the steps.
class MatrixProduct {
 public:
  MatrixProduct(Tensor left, const Factor& right, Tensor bias, Tensor result, ThreadPool& pool);

  void run(int64_t step = 0);

 private:
  Tensor left_;
  Tensor right_;
  Tensor bias_;
  Tensor result_;
  MatMul description_;
  ThreadPool& pool_;
  Step step_;
  ScratchBuffer scratch_;
  ScratchBuffer packed_;
  const void* right_data_;
  std::optional<MatrixMap> bias_addition_;
};

/// The same at once, over the last axis of `left`.
Tensor product(const Tensor& left, const Factor& right, const Tensor& bias, ThreadPool& pool);

/// The transpose of `as_matrix(a)` times `as_matrix(b)`: the gradient of weights.
Tensor outer_product_sum(const Tensor& a, const Tensor& b, ThreadPool& pool);

/// Of two tensors of one shape.
Tensor added(const Tensor& a, const Tensor& b, ThreadPool& pool);

/// Over all the axes but the last.
Tensor column_sums(const Tensor& tensor, ThreadPool& pool);

}  // namespace runnel
