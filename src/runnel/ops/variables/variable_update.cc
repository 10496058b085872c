#include "runnel/ops/variables/variable_update.h"

#include <numeric>

#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

const std::string& input_name(const VariableUpdate& update, const ShapeContext& c, int input) {
  return op_named(c.is_ref(0) ? update.ref_op : update.resource_op).signature.inputs[input].name;
}

Shape checked_shape(const VariableUpdate& update, const ShapeContext& c) {
  const Code if_unset = c.is_ref(0) ? Code::failed_precondition : update.if_unset;
  Shape shape = c.shape(update.delta_input);
  for (int input = 0; input < update.variable_count; ++input) {
    const TensorSpec held = variable_contents(c, input, if_unset);
    check_variable_type(held.dtype, c.dtype(update.delta_input));
    if (!held.shape.compatible_with(shape)) {
      throw InvalidArgument("variable input '{}' has shape {}, but the update has shape {}. They must be the same.",
                            input_name(update, c, input), held.shape, shape);
    }
    shape = merge(shape, held.shape);
  }
  for (int input = 0; input < c.input_count(); ++input) {
    if (update.is_scalar(input) && c.shape(input).rank() > 0) {
      throw InvalidArgument("'{}' must be a scalar, but its shape is {}", input_name(update, c, input), c.shape(input));
    }
  }
  return shape;
}

void check_known_scalars(const VariableUpdate& update, const ShapeContext& c) {
  std::vector<double> numbers(c.input_count());
  for (int input = 0; input < c.input_count(); ++input) {
    if (!update.is_scalar(input)) continue;
    const Tensor* value = c.value(input);
    if (value == nullptr) return;
    numbers[input] = real_scalar(*value);
  }
  update.check_scalars(numbers, c.attrs());
}

std::vector<int> first_inputs(int count) {
  std::vector<int> inputs(count);
  std::iota(inputs.begin(), inputs.end(), 0);
  return inputs;
}

std::optional<Work> update_work(const VariableUpdate& update, const ShapeContext& c) {
  double constant = 0;
  if (update.constant_input) {
    const Tensor* value = c.value(*update.constant_input);
    if (value == nullptr) return std::nullopt;
    constant = real_scalar(*value);
  }
  Work work = elementwise(c, c.shape(update.delta_input), first_inputs(c.input_count()),
                          [&](std::span<const Expr> inputs) { return update.recipes(inputs, c.attrs(), constant); });
  work.updates = first_inputs(update.variable_count);
  return work;
}

}  // namespace

TensorSpec variable_contents(const ShapeContext& context, int input, Code if_unset) {
  try {
    return context.variable(input);
  } catch (const FailedPrecondition& unset) {
    throw_error(if_unset, unset.message());
  }
}

void check_variable_type(DType held, DType wanted) {
  if (held != DType::invalid && held != wanted) {
    throw InvalidArgument("the variable holds {} elements, but this op is for {}", held, wanted);
  }
}

Shape shape_to_update(ShapeContext& context, DType dtype) {
  const TensorSpec held =
      variable_contents(context, 0, context.is_ref(0) ? Code::failed_precondition : Code::not_found);
  check_variable_type(held.dtype, dtype);
  if (context.is_ref(0)) context.set_output(0, held.shape);
  return held.shape;
}

LockedVariable::LockedVariable(const KernelContext& context, DType dtype)
    : variable_(context.variable(0)), lock_(variable_) {
  if (!value().valid()) variable_.throw_unset();
  check_variable_type(value().dtype(), dtype);
}

std::vector<Expr> VariableUpdate::recipes(std::span<const Expr> inputs, const Attrs& attrs, double constant) const {
  std::vector<Expr> given(inputs.begin(), inputs.end());
  if (constant_input) given[*constant_input] = Expr::constant(constant, given[*constant_input].dtype());
  return new_values(given, attrs);
}

double real_scalar(const Tensor& tensor) {
  double number = 0;
  dispatch<Floats>(tensor.dtype(), [&]<class T>() { number = static_cast<Widened<T>>(tensor.item<T>()); });
  return number;
}

void add_update_ops(OpTable& table, const VariableUpdate& update) {
  for (const std::string_view name : {update.ref_op, update.resource_op}) {
    if (name.empty()) continue;
    table.push_back({.name = name,
                     .shape =
                         [update](ShapeContext& c) {
                           Shape shape = checked_shape(update, c);
                           if (update.check_scalars && c.running()) check_known_scalars(update, c);
                           if (c.is_ref(0)) c.set_output(0, std::move(shape));
                         },
                     .work = [update](const ShapeContext& c) { return update_work(update, c); },
                     .gradient = no_gradient});
  }
}

}  // namespace runnel
