#pragma once

// What the ops on stacks of matrices share: their shapes, and the loop over the batch.

#include <string_view>
#include <vector>

#include "runnel/compute/dense/bundles.h"
#include "runnel/graph/op_spec.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {

/// The shape of a stack of matrices. Any part may be unknown.
struct StackShape {
  /// Throws if the input has fewer than two axes. `what` names it.
  StackShape(const ShapeContext& c, int input, std::string_view what = "the input");

  /// Throws unless the matrices are square.
  static StackShape square(const ShapeContext& c, int input, std::string_view what = "the input");

  Shape whole() const { return with({rows, columns}); }
  Shape with(const Shape& last_axes) const { return concatenate(batch, last_axes); }
  /// The smaller of the two sizes.
  int64_t diagonal_size() const { return std::min(rows, columns); }

  Shape batch;
  int64_t rows;
  int64_t columns;
};

enum class BatchAxes : uint8_t { equal, broadcast };

/// The shape of the right sides in `input`, joined with what is known of their matrices' batch axes and rows.
StackShape right_side(const ShapeContext& c, int input, const Shape& batch, int64_t rows, BatchAxes axes);

/// For an op that gives a square matrix for each square matrix.
void square_to_square(ShapeContext& c);

struct BatchOptions {
  int inputs = 1;
  int outputs = 1;
  /// For each matrix. If zero, it is estimated as for a factorization of input 0 that is then applied to input 1.
  double cycles = 0;
  /// The same work, for many tiny real matrices.
  dense::BundleJob job = dense::BundleJob::none;
  bool is_adjoint = false;
};

/// A kernel's first inputs and all its outputs, as matrices for each index of the batch. 16-bit floats become float.
/// An output with one axis after the batch is a row, and one with none is a single element.
class MatrixBatch {
 public:
  /// The outputs from `used_outputs` on are scalar zeros, and their matrices are empty.
  MatrixBatch(KernelContext& c, int inputs, int used_outputs);

  DType dtype() const { return inputs_[0].tensor.dtype(); }
  /// Calls `body(index)` for whatever of the batch is not done in bundles, unless the outputs are empty. Then it sets
  /// them.
  void run(const BatchOptions& options, FunctionRef<void(int64_t)> body);

  template <class T>
  dense::Matrix<const T> input(int input, int64_t index) const {
    return inputs_[input].template at<T>(places_.empty() ? index : places_[input](index));
  }
  template <class T>
  dense::Matrix<T> output(int output, int64_t index) const {
    return output < std::ssize(outputs_) ? outputs_[output].template at<T>(index) : dense::Matrix<T>();
  }
  ThreadPool& pool() const { return context_.pool(); }

 private:
  struct Stack {
    Tensor tensor;
    int64_t rows;
    int64_t columns;

    template <class T>
    dense::Matrix<T> at(int64_t index) const {
      return {static_cast<T*>(const_cast<void*>(tensor.data())) + index * rows * columns, rows, columns};
    }
  };

  template <class T>
  bool run_bundles(const BatchOptions& options, int64_t cycles_each, FunctionRef<void(int64_t)> body) const;
  /// Gives a bit for each matrix that is still to be done.
  template <class T>
  uint32_t solve_bundle(const BatchOptions& options, int64_t first, int64_t count) const;

  KernelContext& context_;
  Shape batch_;
  std::vector<Stack> inputs_;
  std::vector<Stack> outputs_;
  std::vector<BroadcastIndex> places_;  // Empty unless an input is broadcast.
};

/// One index of a batch.
template <class T>
struct Problem {
  dense::Matrix<const T> input(int input = 0) const { return batch.input<T>(input, index); }
  template <class Result = T>
  dense::Matrix<Result> output(int output = 0) const {
    return batch.output<Result>(output, index);
  }
  ThreadPool& pool() const { return batch.pool(); }

  const MatrixBatch& batch;
  int64_t index;
};

using DenseTypes = Types<float, double, std::complex<float>, std::complex<double>>;

double factorization_cycles(const KernelContext& c);

/// Calls `solver(Problem<T>)` for each index of the batch. Threads share the batch, or else the work on one matrix.
template <class List = DenseTypes, class Solver>
void for_each_matrix(KernelContext& c, BatchOptions options, const Solver& solver) {
  MatrixBatch batch(c, options.inputs, options.outputs);
  dispatch<List>(batch.dtype(),
                 [&]<class T>() { batch.run(options, [&](int64_t index) { solver(Problem<T>{batch, index}); }); });
}

/// Adds copies of ops in `table` under their retired names, which are their own after "Batch". These have no gradients.
OpTable with_retired_names(OpTable table, std::initializer_list<std::string_view> names);

}  // namespace runnel
