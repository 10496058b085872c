#include "runnel/autodiff/gradients.h"

#include "runnel/autodiff/applied.h"
#include "runnel/autodiff/reverse_sweep.h"
#include "runnel/autodiff/tape.h"
#include "runnel/graph/control_flow.h"
#include "runnel/graph/function_builder.h"
#include "runnel/graph/operators.h"
#include "runnel/graph/scope.h"
#include "runnel/graph/zero_gradient.h"

namespace runnel {
namespace {

/// In a function that is being traced, a source may be something that the function captures.
Operands captured(std::span<const AnyOperand> operands) {
  Operands inner;
  for (const AnyOperand& operand : operands) inner.push_back(in_current_environment(operand));
  return inner;
}

void check_graph_arguments(std::span<const AnyOperand> ys, std::span<const AnyOperand> xs,
                           std::span<const AnyOperand> dys) {
  for (const AnyOperand& y : ys) {
    if (&current_environment(y.environment()) != &y.environment()) {
      throw InvalidArgument("{} was computed outside the function that is being traced. Take its gradient there.", y);
    }
  }
  check_sweep_arguments(ys, xs, dys);
  if (ys[0].is_eager()) throw InvalidArgument("gradients() is for graphs. Record eager ops on a Tape instead.");
}

/// `row` gives the gradient of `x` for one weighting of `y`, or an invalid operand.
AnyOperand stacked_rows(const AnyOperand& y, const AnyOperand& x,
                        const std::function<AnyOperand(const AnyOperand& dy)>& row) {
  if (!floats.contains(y.dtype()))
    throw InvalidArgument("a Jacobian needs a y of real floating-point numbers, not {}", y.dtype());
  const auto number = [&](int value, DType dtype) { return detail::to_operand(value, dtype, &y.environment()); };
  const AnyOperand zeros = zero_gradient(x);
  const AnyOperand x_shape = applied("Shape", {zeros});
  const AnyOperand y_shape = applied("Shape", {y});
  const AnyOperand count = applied("Size", {y});
  const Attrs of_x{{"element_dtype", zeros.dtype()}};
  const auto add_row = [&](const Operands& now) {
    const AnyOperand picks = applied("OneHot", {now[0], count, number(1, y.dtype()), number(0, y.dtype())});
    const AnyOperand dx = row(applied("Reshape", {picks, y_shape}));
    return Operands{now[0] + 1, dx.valid() ? applied("TensorListSetItem", {now[1], now[0], dx}) : now[1]};
  };
  const Operands start{number(0, DType::int32), applied("TensorListReserve", {x_shape, count}, of_x)};
  const AnyOperand rows = while_loop(start, [&](const Operands& now) { return now[0] < count; }, add_row)[1];
  return applied("Reshape", {applied("TensorListStack", {rows, x_shape}, of_x),
                             applied("ConcatV2", {y_shape, x_shape, number(0, DType::int32)})});
}

}  // namespace

std::vector<Gradient> sparse_gradients(std::span<const AnyOperand> ys, std::span<const AnyOperand> xs,
                                       std::span<const AnyOperand> dys) {
  const Operands sources = captured(xs);
  const Operands seeds = captured(dys);
  check_graph_arguments(ys, sources, seeds);
  const NameScope name(ys[0].scope(), "gradients");
  return reverse_sweep(forward_ops(ys), ys, sources, seeds);
}

std::vector<AnyOperand> gradients(std::span<const AnyOperand> ys, std::span<const AnyOperand> xs,
                                  std::span<const AnyOperand> dys) {
  const std::vector<Gradient> found = sparse_gradients(ys, xs, dys);
  const NameScope name(ys[0].scope(), "dense_gradients");
  return made_dense(found, xs);
}

AnyOperand detail::graph_jacobian(const AnyOperand& y, const AnyOperand& x) {
  const Operands xs{in_current_environment(x)};
  check_graph_arguments({&y, 1}, xs, {});
  const NameScope name(y.scope(), "jacobian");
  const std::vector<ForwardOp> ops = forward_ops({&y, 1});
  return stacked_rows(y, xs[0],
                      [&](const AnyOperand& dy) { return reverse_sweep(ops, {&y, 1}, xs, {&dy, 1})[0].dense(); });
}

AnyOperand detail::tape_jacobian(Tape& tape, const AnyOperand& y, const AnyOperand& x) {
  return stacked_rows(y, x, [&](const AnyOperand& dy) { return tape.gradient({&y, 1}, {&x, 1}, {&dy, 1})[0]; });
}

}  // namespace runnel
