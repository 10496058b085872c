#include "runnel/ops/sparse/coo.h"

#include <algorithm>

#include "runnel/graph/operators.h"

namespace runnel {

CooSizes CooSizes::of(const Shape& indices, const Shape& values, const Shape& dense_shape) {
  const auto is_vector = [](const Shape& shape) { return shape.compatible_with({unknown}); };
  if (!is_vector(values) || !is_vector(dense_shape) || !indices.compatible_with({values[0], dense_shape[0]})) {
    throw InvalidArgument(
        "a sparse tensor's indices, values and dense shape must have shapes [entries, rank], [entries] and [rank], "
        "not {}, {} and {}",
        indices, values, dense_shape);
  }
  const Shape known = merge(indices, {values[0], dense_shape[0]});
  return {known[0], known[1]};
}

void CooSizes::set_outputs(ShapeContext& c) const {
  c.set_output(0, {count, rank});
  c.set_output(1, {count});
  if (c.output_count() > 2) c.set_output(2, {rank});
}

int64_t common_rank(int64_t a, int64_t b) {
  if (a != unknown && b != unknown && a != b) {
    throw InvalidArgument("the operands must have one rank, but one has rank {} and another {}", a, b);
  }
  return std::max(a, b);
}

Coo Coo::from(const Tensor& indices, const Tensor& values, const Tensor& dense_shape) {
  CooSizes::of(indices.shape(), values.shape(), dense_shape.shape());
  Dims sizes = dense_shape.as_indices();
  if (std::ranges::any_of(sizes, [](int64_t size) { return size < 0; })) {
    throw InvalidArgument("the dense shape {} has a negative size", sizes);
  }
  return {IndexMatrix(indices), values, std::move(sizes)};
}

Coo Coo::checked(const KernelContext& c, int first_input) {
  Coo tensor = from(c, first_input);
  tensor.indices.check_inside(tensor.sizes);
  return tensor;
}

Coo Coo::only(std::span<const int64_t> entries, ThreadPool& pool) const {
  return {IndexMatrix(picked(indices.tensor(), entries, pool)), picked(values, entries, pool), sizes};
}

void Coo::set_outputs(KernelContext& c, int first_output, int step) const {
  c.set_output(first_output, indices.tensor());
  c.set_output(first_output + step, values);
  if (c.output_count() > 2) c.set_output(first_output + 2 * step, dense_shape());
}

AnyOperand values_at(const AnyOperand& wanted, const AnyOperand& indices, const AnyOperand& values) {
  return apply_op("SparseAddGrad", {values, wanted, wanted[Slice{.stop = 0}], indices}).outputs[0];
}

Reordering::Reordering(const AnyOperand& original, const AnyOperand& dense_shape) {
  const AnyOperand count = shape<int64_t>(original)[0];
  const AnyOperand numbers = math::range(zeros_like(count), count, ones_like(count));
  const Results sorted = apply_op("SparseReorder", {original, numbers, dense_shape});
  indices = sorted.outputs[0];
  sources = sorted.outputs[1];
}

AnyOperand Reordering::undo(const AnyOperand& sorted_values) const {
  return gather(sorted_values, math::invert_permutation(sources), 0);
}

}  // namespace runnel
