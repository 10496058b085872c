#include "runnel/graph/reductions.h"

#include <numeric>

#include "runnel/api/core.h"
#include "runnel/api/dtypes.h"
#include "runnel/graph/known_value.h"
#include "runnel/graph/scope.h"
#include "runnel/graph/sources.h"

namespace runnel {
namespace {

/// A constant where the shape is known, which spares an eager op and tells a graph more.
Operand<int32_t> shape_operand(const AnyOperand& operand) {
  return operand.shape().is_known() ? constant(operand.scope(), operand.shape()) : shape(operand);
}

std::vector<int32_t> stretched_axes(const Shape& whole, const Shape& part) {
  if (broadcast(whole, part) != whole) {
    throw InvalidArgument("a gradient of shape {} cannot come from broadcasting an input of shape {}", whole, part);
  }
  std::vector<int32_t> axes;
  const int added = whole.rank() - part.rank();
  for (int axis = 0; axis < whole.rank(); ++axis) {
    if (axis < added || part[axis - added] != whole[axis]) axes.push_back(axis);
  }
  return axes;
}

}  // namespace

AnyOperand detail::all_axes(const AnyOperand& operand) {
  const HoldExactName hold(operand.scope());
  if (!operand.shape().has_rank()) return math::range(0, rank(operand), 1);
  Tensor axes(DType::int32, {operand.shape().rank()});
  std::iota(axes.values<int32_t>().begin(), axes.values<int32_t>().end(), 0);
  return operand.environment().constant(std::move(axes));
}

AnyOperand sum_to_shape_of(const AnyOperand& gradient, const AnyOperand& input) {
  if (input.shape().is_known() && gradient.shape().is_known()) {
    if (gradient.shape() == input.shape()) return gradient;
    const AnyOperand total = math::sum(gradient, stretched_axes(gradient.shape(), input.shape()));
    return total.shape() == input.shape() ? total : reshape(total, input.shape());
  }
  const Operand<int32_t> input_shape = shape_operand(input);
  return reshape(math::sum(gradient, broadcast_gradient_args(input_shape, shape_operand(gradient)).r0), input_shape);
}

Operand<int32_t> kept_dims_shape(const AnyOperand& input, const Literal& axes) {
  const AnyOperand reduced = detail::to_operand(axes, DType::invalid, &input.environment());
  const Shape& known = input.shape();
  if (const Tensor* listed = known_value(reduced); listed && known.has_rank()) {
    Dims dims = known.dims();
    std::vector<bool> is_reduced(dims.size());
    for (const int64_t axis : listed->as_indices()) {
      dims[normalize_axis(axis, known.rank())] = 1;
      is_reduced[normalize_axis(axis, known.rank())] = true;
    }
    if (const Shape kept(dims); kept.is_known()) return constant(input.scope(), kept);
    return math::select(is_reduced, 1, shape(input));
  }
  const Operand<int32_t> input_rank = rank(input);
  const Operand<int32_t> from_front = math::floor_mod(cast<int32_t>(reshape(reduced, {-1, 1})), input_rank);
  return math::select(math::any(math::equal(from_front, math::range(0, input_rank, 1)), 0), 1, shape(input));
}

}  // namespace runnel
