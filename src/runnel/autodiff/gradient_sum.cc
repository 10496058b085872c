#include "runnel/autodiff/gradient_sum.h"

#include "runnel/autodiff/applied.h"

namespace runnel {
namespace {

/// A list's item has the list itself for its `dense_shape`.
bool is_list_item(const IndexedSlices& slices) { return slices.dense_shape.dtype() == DType::variant; }

AnyOperand list_of_one_item(const IndexedSlices& item) {
  const AnyOperand& like = item.dense_shape;
  const AnyOperand element_shape = applied("TensorListElementShape", {like}, {{"shape_type", DType::int32}});
  const AnyOperand unset = applied("TensorListReserve", {element_shape, applied("TensorListLength", {like})},
                                   {{"element_dtype", item.values.dtype()}});
  return applied("TensorListSetItem", {unset, item.indices, item.values});
}

AnyOperand with_slices_added(const AnyOperand& sum, const IndexedSlices& slices) {
  if (!is_list_item(slices)) {
    const AnyOperand tuples = applied("ExpandDims", {slices.indices, sum.environment().constant(scalar(1))});
    return applied("TensorScatterAdd", {sum, tuples, slices.values});
  }
  const AnyOperand item = applied("TensorListGetItem", {sum, slices.indices, applied("Shape", {slices.values})},
                                  {{"element_dtype", slices.values.dtype()}});
  return applied("TensorListSetItem", {sum, slices.indices, applied("AddN", {item, slices.values})});
}

IndexedSlices joined(const std::vector<IndexedSlices>& terms) {
  if (terms.size() == 1) return terms[0];
  const auto join = [&](AnyOperand IndexedSlices::* part) {
    std::vector<AnyOperand> inputs;
    inputs.reserve(terms.size() + 1);
    for (const IndexedSlices& term : terms) inputs.push_back(term.*part);
    inputs.push_back(inputs[0].environment().constant(scalar(0)));
    return apply_op("ConcatV2", inputs).outputs[0];
  };
  return {join(&IndexedSlices::values), join(&IndexedSlices::indices), terms[0].dense_shape};
}

}  // namespace

IndexedSlices list_item_gradient(const AnyOperand& list, const AnyOperand& index, const AnyOperand& gradient) {
  return {.values = gradient, .indices = index, .dense_shape = list};
}

void GradientSum::add(const Gradient& term) {
  if (term.is_sparse()) return sparse_.push_back(term.slices());
  // Summing as they come keeps few eager terms alive, however often the operand was used.
  constexpr size_t max_terms = 32;
  dense_.push_back(term.dense());
  if (dense_.size() == max_terms) dense_ = {take_dense()};
}

AnyOperand GradientSum::take_dense() {
  const std::vector<AnyOperand> terms = std::exchange(dense_, {});
  if (terms.empty()) return {};
  return terms.size() == 1 ? terms[0] : apply_op("AddN", terms).outputs[0];
}

Gradient GradientSum::total() {
  AnyOperand sum = take_dense();
  if (!sparse_.empty() && !is_list_item(sparse_[0])) {
    sparse_ = {joined(sparse_)};
    if (!sum.valid()) return sparse_[0];
  }
  for (const IndexedSlices& term : std::exchange(sparse_, {})) {
    sum = sum.valid() ? with_slices_added(sum, term) : list_of_one_item(term);
  }
  if (sum.valid()) dense_ = {sum};
  return sum;
}

}  // namespace runnel
