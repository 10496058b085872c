// The ops that the compiler turns into loops, branches and calls. Their gradients are autodiff's.

#include "runnel/autodiff/structure_gradients.h"
#include "runnel/graph/op_spec.h"

namespace runnel {
namespace {

void pass_on(ShapeContext& c, int output, int input, Shape shape) {
  c.set_output(output, std::move(shape));
  c.set_contents(output, {c.contents(input).begin(), c.contents(input).end()});
}

void same_shape(ShapeContext& c) { pass_on(c, 0, 0, c.shape(0)); }

void switch_shape(ShapeContext& c) {
  c.with_rank(1, 0, "the predicate");
  for (const int output : {0, 1}) pass_on(c, output, 0, c.shape(0));
}

void merge_shape(ShapeContext& c) {
  Shape shape = c.shape(0);
  for (int i = 1; i < c.input_count(); ++i) shape = relax(shape, c.shape(i));
  pass_on(c, 0, 0, shape);
  c.set_output(1, {});
}

/// A value that the loop carries may change its shape from pass to pass.
void enter_shape(ShapeContext& c) {
  pass_on(c, 0, 0, c.attr<bool>("is_constant") ? c.shape(0) : Shape::unknown_rank());
}

void loop_cond_shape(ShapeContext& c) { c.set_output(0, c.with_rank(0, 0, "the predicate")); }

void declared_shapes(ShapeContext& c) {
  const auto& shapes = c.attr<std::vector<Shape>>("output_shapes");
  if (shapes.empty()) return;
  if (std::ssize(shapes) != c.output_count()) {
    throw InvalidArgument("output_shapes has {} shapes for {} outputs", shapes.size(), c.output_count());
  }
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, shapes[i]);
}

void while_shape(ShapeContext& c) {
  for (int i = 0; i < c.output_count(); ++i) pass_on(c, i, i, c.shape(i));
  declared_shapes(c);
}

void gradient_shapes(ShapeContext& c) {
  for (int i = 0; i < c.output_count() && i < c.input_count(); ++i) {
    if (c.dtype(i) != DType::resource) {
      c.set_output(i, c.shape(i));
    } else if (!c.contents(i).empty()) {
      c.set_output(i, c.contents(i)[0].shape);
    }
  }
}

}  // namespace

OpTable structure_ops() {
  OpTable table{{.name = "NoOp", .kernel = plain_kernel([](KernelContext&) {}), .gradient = no_gradient}};
  const auto add = [&](std::initializer_list<std::string_view> names, void (*rule)(ShapeContext&),
                       void (*gradient)(GradientContext&) = nullptr) {
    for (const std::string_view name : names)
      table.push_back({.name = name, .shape = rule, .gradient = gradient, .traits = {.is_structure = true}});
  };
  add({"Switch", "RefSwitch"}, switch_shape, switch_gradient);
  add({"Merge", "RefMerge"}, merge_shape, merge_gradient);
  const auto unchanged = [](GradientContext& g) { g.pass_on(0, 0); };
  add({"Enter", "RefEnter"}, enter_shape, unchanged);
  add({"Exit", "RefExit", "NextIteration", "RefNextIteration"}, same_shape, unchanged);
  add({"LoopCond"}, loop_cond_shape, no_gradient);
  add({"If", "StatelessIf", "Case", "StatelessCase"}, declared_shapes, branch_gradient);
  add({"While", "StatelessWhile"}, while_shape, while_gradient);
  add({"PartitionedCall", "StatefulPartitionedCall"}, nullptr, call_gradient);
  add({"SymbolicGradient"}, gradient_shapes);
  add({"ControlTrigger", "For", "RemoteCall", "BatchFunction"}, nullptr);
  return table;
}

}  // namespace runnel
