// Ops that replace, add to and subtract from a variable's value.

#include "runnel/compute/expr_math.h"
#include "runnel/graph/op_spec.h"
#include "runnel/graph/variable_state.h"
#include "runnel/ops/variables/variable_update.h"

namespace runnel {
namespace {

constexpr DTypeSet recipe_types = floats | complexes | integers | DType::boolean;

void check_same_shape(const Shape& held, const Shape& given) {
  if (!held.compatible_with(given)) {
    throw InvalidArgument("a value of shape {} cannot be assigned to a variable of shape {}", given, held);
  }
}

// In a run, the kernel makes these checks while it holds the lock, and the work applies only where they pass.
void assign_shape(ShapeContext& c) {
  Shape shape = c.shape(1);
  // TensorFlow holds a resource variable to its declared shape in a graph, whatever `validate_shape` says.
  if (!c.running() && (!c.is_ref(0) || c.attr<bool>("validate_shape"))) {
    const TensorSpec declared = c.variable(0);
    check_variable_type(declared.dtype, c.dtype(1));
    check_same_shape(declared.shape, shape);
    shape = merge(declared.shape, shape);
  }
  if (c.is_ref(0)) c.set_output(0, std::move(shape));
}

std::optional<Work> assign_work(const ShapeContext& c) {
  if (!recipe_types.contains(c.dtype(1)) || c.find_variable(0) != TensorSpec{c.dtype(1), c.shape(1)}) {
    return std::nullopt;
  }
  Work work = elementwise(c, c.shape(1), {1}, [](std::span<const Expr> value) { return std::vector{value[0]}; });
  work.updates = {0};
  return work;
}

void replace_value(VariableState& variable, Tensor value, bool validate_shape) {
  VariableLock lock(variable);
  const Tensor& held = lock.value(variable);
  check_variable_type(held.dtype(), value.dtype());
  if (validate_shape && (held.valid() || variable.is_ref())) {
    check_same_shape(held.valid() ? held.shape() : variable.declared().shape, value.shape());
  }
  lock.assign(variable, std::move(value));
}

Kernel assign(const Attrs& attrs) {
  return [validate_shape = attrs.get<bool>("validate_shape")](KernelContext& c) {
    replace_value(c.variable(0), c.take_input(1), validate_shape);
    if (c.output_count() > 0) c.set_output(0, c.input(0));
  };
}

std::vector<Expr> plus(std::span<const Expr> in, const Attrs& /*attrs*/) { return {in[0] + in[1]}; }
std::vector<Expr> minus(std::span<const Expr> in, const Attrs& /*attrs*/) { return {in[0] - in[1]}; }

}  // namespace

OpTable assign_ops() {
  OpTable table;
  for (const std::string_view name : {"Assign", "AssignVariableOp"}) {
    table.push_back(
        {.name = name, .shape = assign_shape, .work = assign_work, .kernel = assign, .gradient = no_gradient});
  }
  add_update_ops(
      table,
      {.ref_op = "AssignAdd", .resource_op = "AssignAddVariableOp", .new_values = plus, .if_unset = Code::not_found});
  add_update_ops(
      table,
      {.ref_op = "AssignSub", .resource_op = "AssignSubVariableOp", .new_values = minus, .if_unset = Code::not_found});
  return table;
}

}  // namespace runnel
