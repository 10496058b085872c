// Values that may be absent. TensorFlow 2 keeps in them what a branch's gradient needs, since only one branch runs.

#include "runnel/graph/call.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/op_spec.h"
#include "runnel/ops/data/optional.h"

namespace runnel {
namespace {

void wrap_rule(ShapeContext& c) {
  c.set_output(0, {});
  std::vector<TensorSpec> contents;
  for (int i = 0; i < c.input_count() && !c.running(); ++i) contents.push_back({c.dtype(i), c.shape(i)});
  c.set_contents(0, std::move(contents));
}

void wrap_kernel(KernelContext& c) {
  std::vector<Tensor> elements;
  for (int i = 0; i < c.input_count(); ++i) elements.push_back(c.take_input(i));
  c.set_output(0, optional_handle(std::move(elements)));
}

void wrap_gradient(GradientContext& g) {
  std::vector<DType> dtypes;
  std::vector<Shape> shapes;
  for (int i = 0; i < g.input_count(); ++i) {
    dtypes.push_back(g.input(i).dtype());
    shapes.push_back(g.input(i).shape());
  }
  const Results parts =
      apply_op("OptionalGetValue", {g.upstream()}, {{"output_types", dtypes}, {"output_shapes", shapes}});
  for (int i = 0; i < g.input_count(); ++i) g.set(i, parts.outputs[i]);
}

void unwrap_rule(ShapeContext& c) {
  c.with_rank(0, 0, "the optional");
  const auto& shapes = c.attr<std::vector<Shape>>("output_shapes");
  if (std::ssize(shapes) != c.output_count()) {
    throw InvalidArgument("output_shapes has {} shapes for {} types", shapes.size(), c.output_count());
  }
  // In a run the outputs are the held tensors themselves, and need no memory.
  for (int i = 0; i < c.output_count() && !c.running(); ++i) c.set_output(i, shapes[i]);
}

Kernel unwrap_kernel(const Attrs& attrs) {
  return [shapes = attrs.get<std::vector<Shape>>("output_shapes")](KernelContext& c) {
    const std::vector<Tensor>& elements = c.object<Optional>(0).elements;
    if (elements.empty()) throw InvalidArgument("the optional has no value. Test it with OptionalHasValue.");
    if (elements.size() != shapes.size()) {
      throw InvalidArgument("the optional holds {} tensors, not {}", elements.size(), shapes.size());
    }
    for (int i = 0; i < c.output_count(); ++i) {
      if (elements[i].dtype() != c.output_dtype(i) || !shapes[i].compatible_with(elements[i].shape())) {
        throw InvalidArgument("tensor {} of the optional is {}, not {}{}", i, elements[i], c.output_dtype(i),
                              shapes[i]);
      }
      c.set_output(i, elements[i]);
    }
  };
}

void unwrap_gradient(GradientContext& g) {
  std::vector<AnyOperand> parts;
  for (int i = 0; i < g.output_count(); ++i) parts.push_back(g.upstream(i));
  g.set(0, apply_op("OptionalFromValue", parts).outputs[0]);
}

void has_value_rule(ShapeContext& c) { c.set_output(0, c.with_rank(0, 0, "the optional")); }

void has_value_kernel(KernelContext& c) { c.set_output(0, scalar(!c.object<Optional>(0).elements.empty())); }

}  // namespace

OpTable optional_ops() {
  return {
      {.name = "OptionalFromValue", .shape = wrap_rule, .kernel = plain_kernel(wrap_kernel), .gradient = wrap_gradient},
      {.name = "OptionalNone", .shape = wrap_rule, .kernel = plain_kernel(wrap_kernel), .gradient = no_gradient},
      {.name = "OptionalGetValue", .shape = unwrap_rule, .kernel = unwrap_kernel, .gradient = unwrap_gradient},
      {.name = "OptionalHasValue",
       .shape = has_value_rule,
       .kernel = plain_kernel(has_value_kernel),
       .gradient = no_gradient},
  };
}

}  // namespace runnel
