#include "runnel/functions/sets.h"

#include "runnel/api/core.h"
#include "runnel/api/sparse.h"

namespace runnel::detail {
namespace {

bool is_dense(const SparseOperand<>& side) { return !side.indices.valid(); }

const char* operation_name(SetOperation operation, bool is_swapped) {
  if (operation == SetOperation::difference) return is_swapped ? "b-a" : "a-b";
  return operation == SetOperation::intersection ? "intersection" : "union";
}

}  // namespace

SparseOperand<> set_operation(const SparseOperand<>& a, const SparseOperand<>& b, SetOperation operation) {
  // No op takes a sparse side and then a dense one.
  const bool is_swapped = !is_dense(a) && is_dense(b);
  const SparseOperand<>& first = is_swapped ? b : a;
  const SparseOperand<>& second = is_swapped ? a : b;
  std::vector<AnyOperand> inputs;
  for (const SparseOperand<>* side : {&first, &second}) {
    if (!is_dense(*side)) inputs.push_back(side->indices);
    inputs.push_back(side->values);
    if (!is_dense(*side)) inputs.push_back(side->dense_shape);
  }
  const char* op = is_dense(second)  ? "DenseToDenseSetOperation"
                   : is_dense(first) ? "DenseToSparseSetOperation"
                                     : "SparseToSparseSetOperation";
  const std::vector<AnyOperand> parts =
      apply_op(op, inputs, {{"set_operation", operation_name(operation, is_swapped)}}).outputs;
  return {parts[0].as<int64_t>(), parts[1], parts[2].as<int64_t>()};
}

Operand<int32_t> set_size(const SparseOperand<>& sets) {
  const SparseOperand<> listed = is_dense(sets) ? set_operation(sets, sets, SetOperation::set_union) : sets;
  return sparse::set_size(listed.indices, listed.values, listed.dense_shape);
}

Operand<float> edit_distance(const SparseOperand<>& hypothesis, const SparseOperand<>& truth, bool normalize) {
  return runnel::edit_distance(hypothesis.indices, hypothesis.values, hypothesis.dense_shape, truth.indices,
                               truth.values, truth.dense_shape, {.normalize = normalize});
}

}  // namespace runnel::detail
