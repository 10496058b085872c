#include "runnel/ops/sparse/csr.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "runnel/graph/call.h"
#include "runnel/ops/array/row_copier.h"

namespace runnel {

CsrPattern::CsrPattern(const Dims& sizes) {
  if (!std::ranges::all_of(sizes, [](int64_t size) { return size >= 0 && size <= INT32_MAX; })) {
    throw InvalidArgument("each size of a sparse matrix must be from 0 to {}, but its shape is {}", INT32_MAX, sizes);
  }
  shape = checked_matrices(sizes);
  checked_byte_size(DType::int64, {batch(), height()});
  splits.resize(batch() * height() + 1);
}

Csr Csr::by_rows(const Coo& entries, bool transposes) {
  checked_matrices(entries.sizes);
  CsrPattern pattern(transposes ? transposed_shape(entries.sizes).dims() : entries.sizes);
  pattern.columns.resize(entries.count());
  int32_t* const columns = pattern.columns.data();
  int64_t* const ends = pattern.splits.data() + 1;
  int64_t previous = 0;
  const bool is_grouped = visit_entries(entries, transposes, [&](int64_t entry, int64_t row, int64_t column) {
    ends[row] = entry + 1;
    columns[entry] = static_cast<int32_t>(column);
    return std::exchange(previous, row) <= row;
  });
  if (is_grouped) {
    std::partial_sum(pattern.splits.begin(), pattern.splits.end(), pattern.splits.begin(), std::ranges::max);
    return {std::move(pattern), entries.values};
  }
  // A counting sort. Each row's end holds its length, then its start, and then moves on as the row is filled.
  std::ranges::fill(pattern.splits, 0);
  visit_entries(entries, transposes, [&](int64_t, int64_t row, int64_t) { return ++ends[row] > 0; });
  std::exclusive_scan(ends, ends + pattern.total_rows(), ends, int64_t{0});
  Tensor values(entries.values.dtype(), entries.values.shape());
  const RowCopier copy(entries.values, values, 1);
  visit_entries(entries, transposes, [&](int64_t entry, int64_t row, int64_t column) {
    const int64_t place = ends[row]++;
    columns[place] = static_cast<int32_t>(column);
    copy(entry, place);
    return true;
  });
  return {std::move(pattern), values};
}

const Csr& Csr::of(const KernelContext& c, int input, DType dtype) {
  const Csr& matrices = c.object<Csr>(input);
  if (matrices.values_.dtype() != dtype) {
    throw InvalidArgument("input {} is a sparse matrix of {}, not {}", input, matrices.values_.dtype(), dtype);
  }
  return matrices;
}

Coo Csr::entries() const {
  const int rank = shape().rank();
  Tensor indices(DType::int64, {values_.size(), rank});
  int64_t* written = indices.values<int64_t>().data();
  for (int64_t matrix = 0; matrix < pattern_->batch(); ++matrix) {
    const std::span<const int64_t> splits = pattern_->splits_of(matrix);
    for (int64_t row = 0; row + 1 < std::ssize(splits); ++row) {
      for (int64_t entry = splits[row], end = splits[row + 1]; entry < end; ++entry) {
        if (rank == 3) *written++ = matrix;
        *written++ = row;
        *written++ = pattern_->columns[entry];
      }
    }
  }
  return {IndexMatrix(indices), values_, shape().dims()};
}

Csr Csr::transposed(bool conjugates, ThreadPool& pool) const {
  return by_rows(with_values(conjugates ? conjugated(values_, pool) : values_).entries(), true);
}

Csr Csr::added(const Csr& other, ThreadPool& pool) const {
  if (shape() != other.shape() || values_.dtype() != other.values_.dtype()) {
    throw InvalidArgument("cannot add sparse matrices {}{} and {}{}", values_.dtype(), shape(), other.values_.dtype(),
                          other.shape());
  }
  if (pattern_->splits == other.pattern_->splits && pattern_->columns == other.pattern_->columns) {
    return with_values(combined(values_, other.values_, sum_recipe, pool));
  }
  const Merged merged(entries().indices, other.entries().indices);
  const Tensor sums = merged.combine(values_, other.values_, sum_recipe, pool);
  return by_rows({IndexMatrix(merged.indices), sums, shape().dims()}, false);
}

Variant Csr::zeros_like() const { return Csr(CsrPattern(shape().dims()), Tensor(values_.dtype(), {0})).as_variant(); }

Variant Csr::plus(const Tensor& other, ThreadPool& pool) const {
  return added(object_of<Csr>(other), pool).as_variant();
}

const Shape& checked_matrices(const Shape& shape) {
  if (shape.has_rank() && shape.rank() != 2 && shape.rank() != 3) {
    throw InvalidArgument("a matrix or a batch of them has rank 2 or 3, not shape {}", shape);
  }
  return shape;
}

Shape transposed_shape(const Shape& shape) {
  if (!shape.has_rank()) return shape;
  Dims dims = shape.dims();
  std::swap(dims[dims.size() - 2], dims.back());
  return dims;
}

Shape csr_shape(const ShapeContext& c, int input) {
  c.with_rank(input, 0, "a sparse matrix's variant");
  if (c.running() || c.contents(input).size() != 1) return Shape::unknown_rank();
  return checked_matrices(c.contents(input)[0].shape);
}

void set_csr_output(ShapeContext& c, DType dtype, const Shape& dense_shape) {
  checked_matrices(dense_shape);
  c.set_output(0, {});
  if (!c.running()) c.set_contents(0, {{dtype, dense_shape}});
}

CsrOperands::CsrOperands(const AnyOperand& matrices, DType dtype) {
  const Results parts = apply_op("CSRSparseMatrixToSparseTensor", {matrices}, {{"type", dtype}});
  indices = parts.outputs[0];
  values = parts.outputs[1];
  dense_shape = parts.outputs[2];
}

AnyOperand CsrOperands::with_values(const AnyOperand& others) const {
  return apply_op("SparseTensorToCSRSparseMatrix", {indices, others, dense_shape}).outputs[0];
}

}  // namespace runnel
