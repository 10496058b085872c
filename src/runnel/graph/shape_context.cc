#include "runnel/graph/shape_context.h"

#include <algorithm>

#include "runnel/graph/resources.h"
#include "runnel/graph/variable_state.h"

namespace runnel {

Shape ShapeContext::with_rank(int input, int rank, std::string_view what) const {
  const Shape& actual = shape(input);
  if (!actual.has_rank()) return Shape::of_rank(rank);
  if (actual.rank() != rank) {
    throw InvalidArgument("{} must have rank {}, but its shape is {}", what, rank, actual);
  }
  return actual;
}

const Shape& ShapeContext::with_min_rank(int input, int rank, std::string_view what) const {
  const Shape& actual = shape(input);
  if (actual.has_rank() && actual.rank() < rank) {
    throw InvalidArgument("{} must have rank {} or more, but its shape is {}", what, rank, actual);
  }
  return actual;
}

const Tensor* ShapeContext::value(int input) const {
  consulted_[input] = true;
  const ValueInfo& info = *inputs_[input];
  return info.value.valid() && !info.value_is_partial ? &info.value : nullptr;
}

std::optional<int64_t> ShapeContext::index(int input) const {
  const Tensor* known = value(input);
  return known ? std::optional(known->as_index()) : std::nullopt;
}

std::optional<Dims> ShapeContext::indices(int input) const {
  if (shape(input).size() == 0) return Dims();
  const Tensor* known = value(input);
  return known ? std::optional(known->as_indices()) : std::nullopt;
}

Shape ShapeContext::shape_value(int input) const {
  const ValueInfo& info = *inputs_[input];
  if (info.shape.is_scalar()) {
    if (index(input).value_or(unknown) == unknown) return Shape::unknown_rank();
    throw InvalidArgument("a shape must be a vector, or the scalar -1 for an unknown rank, not {}", info.value);
  }
  const Shape of_rank = Shape::of_rank(with_rank(input, 1, "a shape")[0]);
  consulted_[input] = true;
  return info.value.valid() ? Shape(info.value.as_indices()) : of_rank;
}

Shape ShapeContext::new_shape(int input) const {
  with_rank(input, 1, "a shape");
  Shape spelled = shape_value(input);
  if (const Tensor* known = value(input); known && !spelled.is_known()) {
    throw InvalidArgument("shape {} has a negative size", known->as_indices());
  }
  return spelled;
}

std::optional<TensorSpec> ShapeContext::find_variable(int input) const {
  const ValueInfo& info = *inputs_[input];
  if (!info.contents.empty()) return info.contents[0];
  if (!running_) return info.is_ref ? TensorSpec{info.dtype, info.shape} : TensorSpec{};
  object_of<VariableState>(info.value);
  return std::nullopt;
}

TensorSpec ShapeContext::variable(int input) const {
  std::optional<TensorSpec> contents = find_variable(input);
  if (!contents) object_of<VariableState>(inputs_[input]->value).throw_unset();
  return *std::move(contents);
}

void ShapeContext::set_value(int output, Tensor value) {
  outputs_[output].shape = value.shape();
  outputs_[output].value = std::move(value);
}

void ShapeContext::set_sizes(int output, const Dims& sizes, Shape shape) {
  set_value(output, Tensor::from_indices(output_dtype(output), sizes, std::move(shape)));
  outputs_[output].value_is_partial = std::ranges::find(sizes, unknown) != sizes.end();
}

void ShapeContext::forward(int output, int input) {
  const ValueInfo& from = *inputs_[input];
  ValueInfo& to = outputs_[output];
  to.shape = from.shape;
  if (running_) return;
  to.contents = from.contents;
  to.value = from.value;
  to.value_is_partial = from.value_is_partial;
}

}  // namespace runnel
