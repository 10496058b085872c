#pragma once

// A ragged tensor: flat values, and the row splits of each ragged axis from the outermost in.

#include <string>
#include <vector>

#include "runnel/graph/gradient_context.h"
#include "runnel/graph/op_spec.h"
#include "runnel/ops/containers/summable.h"

namespace runnel {

/// With no levels it is a dense tensor.
struct Ragged final : Summable {
  Ragged(std::vector<Dims> levels, Tensor values) : levels(std::move(levels)), values(std::move(values)) {}
  /// From the first inputs: `ragged_rank` vectors of splits, which it checks, and then the values.
  Ragged(const KernelContext& c, int ragged_rank);

  int ragged_rank() const { return static_cast<int>(levels.size()); }
  int64_t row_count() const { return levels.empty() ? values.shape()[0] : std::ssize(levels[0]) - 1; }

  /// One row of the first axis, which shares these values.
  Ragged row(int64_t row) const;
  /// Gives the splits and then the values as the op's outputs.
  void set_outputs(KernelContext& c) const;

  std::string kind() const override { return "ragged tensor"; }
  Variant zeros_like() const override;
  Variant plus(const Tensor& other, ThreadPool& pool) const override;

  std::vector<Dims> levels;
  Tensor values;
  /// The type that the splits have when it is written to a file.
  DType splits_dtype = DType::int64;
};

/// Throws `InvalidArgument` unless each level divides up all the rows of the next, or of values of this shape.
void check_levels(std::span<const Dims> levels, const Shape& values);

/// For the rule of an op with such inputs: checks their ranks, and gives the values' shape.
const Shape& ragged_values_shape(const ShapeContext& c, int ragged_rank);

/// The levels that make axes of these sizes out of as many rows as their product.
std::vector<Dims> uniform_levels(const Shape& outer);

/// For the gradient of such an op: where each outermost row starts among the flat values, and where the last ends.
AnyOperand value_splits(const GradientContext& g, int ragged_rank);

}  // namespace runnel
