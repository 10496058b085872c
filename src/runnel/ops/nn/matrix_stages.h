#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "runnel/ops/array/stages.h"

namespace runnel {

/// Writes an op as stages over matrices with the same number of rows, in float. The `Expr`s that it gives stand for the
/// elements of arrays, of which a vector is the same for every row.
class MatrixStages {
 public:
  /// Recipes run over a matrix of `shape`.
  MatrixStages(const ShapeContext& c, Shape shape) : c_(c), shape_(std::move(shape)) {}

  /// An input of the op, or the result of a stage. A wider array is read one block of the recipes' width at a time.
  Expr read(int array, int64_t block = 0);
  /// Makes a stage of `value`, and reads its result.
  Expr keep(const Expr& value);
  /// The array that `value` reads, which must be whole.
  int array_of(const Expr& value) const { return reads_[value.input_index()].array; }

  /// `left` and `right`, side by side, times `weights`, plus `bias`.
  int product(const Expr& left, const Expr& right, int weights, int bias);

  /// The op's outputs are `values`, each from `keep`.
  Stages finish(std::initializer_list<Expr> values);

 private:
  struct Read {
    int array;
    int64_t block;
  };

  TensorSpec spec_of(int array) const { return spec_of_array(c_, stages_, array); }
  int converted(int array, DType dtype) { return add_cast(c_, stages_, array, dtype); }

  const ShapeContext& c_;
  Shape shape_;
  Stages stages_{c_};
  std::vector<Read> reads_;
};

}  // namespace runnel
