#include "runnel/rnn/axes.h"

#include <algorithm>
#include <numeric>

#include "runnel/graph/operators.h"

namespace runnel::rnn {

void check_min_rank(const AnyOperand& x, int rank, std::string_view what, std::string_view layout) {
  if (x.shape().rank() < rank)
    throw InvalidArgument("{} must be {} with a known rank, not {}", what, layout, x.shape());
}

int64_t known_depth(const AnyOperand& x, std::string_view what) {
  if (x.shape().rank() < 1 || x.shape()[-1] == unknown) {
    throw InvalidArgument("the last size of {} must be known, but the shape is {}. State it with ensure_shape.", what,
                          x.shape());
  }
  return x.shape()[-1];
}

int64_t depth_for(const Weights& weights, const AnyOperand& x, std::string_view what) {
  weights.full_name(x.scope());  // Makes `variables` list those of this store.
  return x.shape().rank() < 1 || weights.variables().empty() ? known_depth(x, what) : x.shape()[-1];
}

AnyOperand as_indices(const AnyOperand& values, const Shape& shape, std::string_view what) {
  if (!integers.contains(values.dtype()) || !values.shape().compatible_with(shape)) {
    throw InvalidArgument("{} must be integers of shape {}, not {}{}", what, shape, values.dtype(), values.shape());
  }
  return with_shape(cast_to(values, DType::int32), shape);
}

AnyOperand with_leading_axes(const AnyOperand& x, int count, std::vector<AnyOperand> sizes) {
  for (int axis = count; axis < x.shape().rank(); ++axis) sizes.push_back(size_along(x, axis));
  return reshape(x, pack(sizes));
}

AnyOperand map_rows(const AnyOperand& x, FunctionRef<AnyOperand(const AnyOperand&)> f) {
  const AnyOperand outer = size_along(x, 0);
  const AnyOperand inner = size_along(x, 1);
  const AnyOperand rows = f(with_leading_axes(x, 2, {outer * inner}));
  check_min_rank(rows, 1, "what is made of each step", "[rows, ...]");
  return with_leading_axes(rows, 1, {outer, inner});
}

AnyOperand move_first_axis(const AnyOperand& x, int axis) {
  std::vector<int32_t> order(x.shape().rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + 1, order.begin() + axis + 1);
  return transpose(x, order);
}

AnyOperand select_rows(const AnyOperand& condition, const AnyOperand& x, const AnyOperand& other) {
  check_min_rank(x, condition.shape().rank(), "each part of a cell's state and output", "[batch, ...]");
  return math::select(along_leading_axes(condition, x), x, other);
}

std::vector<AnyOperand> select_rows(const AnyOperand& condition, std::vector<AnyOperand> xs,
                                    const std::vector<AnyOperand>& others) {
  for (size_t i = 0; i < xs.size(); ++i) xs[i] = select_rows(condition, xs[i], others[i]);
  return xs;
}

AnyOperand keep_rows(const AnyOperand& condition, const AnyOperand& x) {
  return select_rows(condition, x, constant(x.scope(), Tensor::zeros(x.dtype(), {})));
}

std::vector<AnyOperand> take_last(std::vector<AnyOperand>& operands, size_t count) {
  std::vector<AnyOperand> last(operands.end() - static_cast<ptrdiff_t>(count), operands.end());
  operands.resize(operands.size() - count);
  return last;
}

}  // namespace runnel::rnn
