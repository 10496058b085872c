// Ops that read or change some slices of a variable.

#include "runnel/graph/call.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/variable_state.h"
#include "runnel/ops/array/scatter.h"
#include "runnel/ops/array/stages.h"
#include "runnel/ops/variables/variable_update.h"

namespace runnel {
namespace {

OpSpec scatter_op(std::string_view name, Indexing indexing, Combine combine) {
  const auto rule = [indexing](ShapeContext& c) {
    const auto check = indexing == Indexing::rows ? check_row_updates : check_tuple_updates;
    // Updates that cannot fit the variable are reported first, since giving it a value would not help.
    if (const Tensor* handle = c.find_variable(0) ? nullptr : c.value(0)) {
      check(object_of<VariableState>(*handle).declared().shape, c.shape(1), c.shape(2));
    }
    check(shape_to_update(c, c.dtype(2)), c.shape(1), c.shape(2));
  };
  const auto kernel = [=](const Attrs& attrs) -> Kernel {
    return [=, ignores_bad = ignores_bad_indices(attrs)](KernelContext& c) {
      const Tensor& updates = c.input(2);
      LockedVariable variable(c, updates.dtype());
      // TensorFlow's resource form refuses a zero even where the result would be infinity.
      if (combine == Combine::divide && c.output_count() == 0) check_divisors(updates);
      const Shape& held = variable.value().shape();
      const Scatter scatter = indexing == Indexing::rows
                                  ? Scatter::at_rows(combine, held, c.input(1), updates, c.pool())
                                  : Scatter::at_tuples(combine, held, c.input(1), updates, ignores_bad, c.pool());
      scatter.apply(variable.writable(), c.pool());
      if (c.output_count() > 0) c.set_output(0, c.input(0));
    };
  };
  const auto stages = [=](const ShapeContext& c) { return scatter_stages(c, Stages(c), combine, indexing, 0, 1); };
  return {
      .name = name, .shape = rule, .device_stages = unless_empty(stages), .kernel = kernel, .gradient = no_gradient};
}

void gather_rule(ShapeContext& c) {
  const TensorSpec held = variable_contents(c, 0, Code::not_found);
  check_variable_type(held.dtype, c.output_dtype(0));
  const Shape picked = picked_shape(held.shape, c.shape(1));
  if (!c.running()) c.set_output(0, picked);  // Another run may change the variable's shape before the kernel.
}

void gather_kernel(KernelContext& c) {
  const Tensor held = c.variable(0).read();
  check_variable_type(held.dtype(), c.output_dtype(0));
  Tensor& output = c.allocate_output(0, picked_shape(held.shape(), c.input(1).shape()));
  gather_slices(held, c.input(1), /*ignores_bad=*/false, output, c.pool());
}

void gather_gradient(GradientContext& g) {
  const AnyOperand sizes = apply_op("VariableShape", {g.input(0)}, {{"out_type", DType::int64}}).outputs[0];
  g.set(0, gather_nd_gradient(g, sizes));
}

}  // namespace

OpTable sparse_update_ops() {
  OpTable table{{.name = "ResourceGatherNd",
                 .shape = gather_rule,
                 .kernel = plain_kernel(gather_kernel),
                 .gradient = gather_gradient}};
  const auto add = [&](Combine combine, std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) {
      const bool takes_tuples = name.find("Nd") != std::string_view::npos;
      table.push_back(scatter_op(name, takes_tuples ? Indexing::tuples : Indexing::rows, combine));
    }
  };
  add(Combine::replace, {"ScatterUpdate", "ResourceScatterUpdate", "ScatterNdUpdate", "ResourceScatterNdUpdate"});
  add(Combine::add, {"ScatterAdd", "ResourceScatterAdd", "ScatterNdAdd", "ResourceScatterNdAdd"});
  add(Combine::subtract, {"ScatterSub", "ResourceScatterSub", "ScatterNdSub", "ResourceScatterNdSub"});
  add(Combine::multiply, {"ScatterMul", "ResourceScatterMul"});
  add(Combine::divide, {"ScatterDiv", "ResourceScatterDiv"});
  add(Combine::min, {"ScatterMin", "ResourceScatterMin", "ScatterNdMin", "ResourceScatterNdMin"});
  add(Combine::max, {"ScatterMax", "ResourceScatterMax", "ScatterNdMax", "ResourceScatterNdMax"});
  return table;
}

}  // namespace runnel
