#pragma once

// Matrices in compressed-row form, one or a batch, as the value of a variant.

#include <memory>
#include <string>
#include <vector>

#include "runnel/ops/containers/summable.h"
#include "runnel/ops/sparse/coo.h"

namespace runnel {

/// Where the entries are. The rows of all the matrices are numbered as one run.
struct CsrPattern {
  /// With no entries. Throws `InvalidArgument` unless the shape has rank 2 or 3, and sizes that fit in 32 bits.
  explicit CsrPattern(const Dims& sizes);

  int64_t batch() const { return shape.rank() == 3 ? shape[0] : 1; }
  int64_t height() const { return shape[-2]; }
  int64_t width() const { return shape[-1]; }
  int64_t total_rows() const { return std::ssize(splits) - 1; }
  /// The `height() + 1` splits of one matrix. They count entries from the start of the batch.
  std::span<const int64_t> splits_of(int64_t matrix) const {
    return std::span(splits).subspan(matrix * height(), height() + 1);
  }

  Shape shape;
  Places splits;
  std::vector<int32_t> columns;
};

/// In one that a variant holds, each row's columns are in order.
class Csr final : public Summable {
 public:
  Csr(CsrPattern pattern, Tensor values) : Csr(std::make_shared<CsrPattern>(std::move(pattern)), std::move(values)) {}

  /// Checks the indices, and sorts them.
  static Csr from(const Coo& entries, ThreadPool& pool) { return by_rows(entries.sorted(pool), false); }
  /// The same, perhaps of the transposes, but each row keeps its entries in the order in which they came.
  static Csr by_rows(const Coo& entries, bool transposes);
  /// The value of an input. Throws `InvalidArgument` unless it holds matrices of `dtype`.
  static const Csr& of(const KernelContext& c, int input, DType dtype);

  const CsrPattern& pattern() const { return *pattern_; }
  const Shape& shape() const { return pattern_->shape; }
  const Tensor& values() const { return values_; }

  /// Shares the pattern.
  Csr with_values(Tensor values) const { return {pattern_, std::move(values)}; }
  Coo entries() const;
  Csr transposed(bool conjugates, ThreadPool& pool) const;
  /// Has an entry wherever either has one.
  Csr added(const Csr& other, ThreadPool& pool) const;
  /// A scalar variant.
  Tensor handle() const { return scalar(as_variant()); }

  std::string kind() const override { return "compressed-row matrix"; }
  Variant zeros_like() const override;
  Variant plus(const Tensor& other, ThreadPool& pool) const override;

 private:
  Csr(std::shared_ptr<const CsrPattern> pattern, Tensor values)
      : pattern_(std::move(pattern)), values_(std::move(values)) {}
  Variant as_variant() const { return {std::make_shared<Csr>(with_values(values_.retained()))}; }

  std::shared_ptr<const CsrPattern> pattern_;
  Tensor values_;
};

/// Calls `visit(entry, row, column)` for the entries of matrices or their transposes while it gives true, and says
/// whether it always did. Rows are numbered as in a pattern. Throws `InvalidArgument` for an index outside the shape.
template <class Visit>
bool visit_entries(const Coo& entries, bool transposes, const Visit& visit) {
  const int rank = entries.rank();
  const int row_axis = rank - (transposes ? 1 : 2);
  const int column_axis = rank - (transposes ? 2 : 1);
  const uint64_t batch = rank == 3 ? entries.sizes[0] : 1;
  const uint64_t height = entries.sizes[row_axis];
  const uint64_t width = entries.sizes[column_axis];
  const int64_t* index = entries.indices.tensor().values<int64_t>().data();
  for (int64_t entry = 0, count = entries.count(); entry < count; ++entry, index += rank) {
    const uint64_t matrix = rank == 3 ? index[0] : 0;
    const uint64_t row = index[row_axis];
    const uint64_t column = index[column_axis];
    if (matrix >= batch || row >= height || column >= width) entries.indices.check_inside(entries.sizes);
    if (!visit(entry, static_cast<int64_t>(matrix * height + row), static_cast<int64_t>(column))) return false;
  }
  return true;
}

/// `shape`, after a check that it may be that of a matrix or a batch of them.
const Shape& checked_matrices(const Shape& shape);
/// With the last two axes swapped.
Shape transposed_shape(const Shape& shape);

/// For rules: as much as a graph knows of the dense shape of an input's matrices. In a run that is nothing, so kernels
/// work out shapes too, by the same functions.
Shape csr_shape(const ShapeContext& c, int input);
void set_csr_output(ShapeContext& c, DType dtype, const Shape& dense_shape);

/// For gradients: the parts of the sparse tensor that a variant's matrices make.
struct CsrOperands {
  CsrOperands(const AnyOperand& matrices, DType dtype);

  /// Matrices with these indices and other values.
  AnyOperand with_values(const AnyOperand& others) const;

  AnyOperand indices;
  AnyOperand values;
  AnyOperand dense_shape;
};

}  // namespace runnel
