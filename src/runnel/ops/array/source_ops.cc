// Ops that bring a tensor into a graph, or pass one on unchanged.

#include <string>

#include "runnel/graph/gradient_context.h"
#include "runnel/graph/op_spec.h"

namespace runnel {
namespace {

void const_rule(ShapeContext& c) {
  const auto& value = c.attr<Tensor>("value");
  if (value.dtype() != c.output_dtype(0)) {
    throw InvalidArgument("the value holds {}, but dtype is {}", value.dtype(), c.output_dtype(0));
  }
  c.set_value(0, value);
}

// A function's argument that is a resource or a list says what it holds in these attributes, as TensorFlow's does.
void placeholder_rule(ShapeContext& c) {
  c.set_output(0, c.attr<Shape>("shape"));
  const auto dtypes = c.attrs().get_or<std::vector<DType>>("_handle_dtypes", {});
  const auto shapes = c.attrs().get_or<std::vector<Shape>>("_handle_shapes", {});
  std::vector<TensorSpec> contents;
  for (size_t i = 0; i < dtypes.size() && i < shapes.size(); ++i) contents.push_back({dtypes[i], shapes[i]});
  c.set_contents(0, std::move(contents));
}

OpSpec placeholder_op(std::string_view name) {
  return {.name = name,
          .shape = placeholder_rule,
          .kernel = [](const Attrs& attrs) -> Kernel {
            return [shape = attrs.get<Shape>("shape")](KernelContext& c) {
              throw InvalidArgument("this placeholder must be fed a {} tensor of shape {}", c.output_dtype(0), shape);
            };
          },
          .gradient = no_gradient,
          .traits = {.impure = true}};
}

// While a graph is built, the default says nothing about what may be fed in its place.
void placeholder_with_default_rule(ShapeContext& c) {
  const auto& declared = c.attr<Shape>("shape");
  if (!c.running() && !declared.compatible_with(c.shape(0))) {
    throw InvalidArgument("the default has shape {}, which does not fit the declared {}", c.shape(0), declared);
  }
  c.set_output(0, c.running() ? c.shape(0) : declared);
}

void forward_all(ShapeContext& c) {
  for (int i = 0; i < c.output_count(); ++i) c.forward(i, i);
}

void ensure_shape_rule(ShapeContext& c) {
  const auto& expected = c.attr<Shape>("shape");
  if (!expected.compatible_with(c.shape(0))) {
    throw InvalidArgument("the input has shape {}, which does not fit the expected {}", c.shape(0), expected);
  }
  c.forward(0, 0);
  c.set_output(0, merge(expected, c.shape(0)));
}

// TensorFlow lets a graph be built with this mistake, so that its other nodes can run.
void guarantee_const_rule(ShapeContext& c) {
  if (c.running() && c.dtype(0) == DType::resource) {
    throw InvalidArgument("a resource cannot be guaranteed constant. Pass the value read from it");
  }
  c.forward(0, 0);
}

// An input that is shared may be a ref variable's buffer, which later writes would change.
void snapshot_kernel(KernelContext& c) {
  Tensor value = c.take_input(0);
  c.set_output(0, value.is_unique() ? std::move(value) : value.copy());
}

void pass_gradients_through(GradientContext& g) {
  for (int i = 0; i < g.output_count(); ++i) g.pass_on(i, i);
}

void refuse_gradient(GradientContext& g) {
  const auto& reason = g.attr<std::string>("message");
  throw NotFound("the gradient is switched off here{}{}", reason.empty() ? "" : ": ", reason);
}

}  // namespace

OpTable source_ops() {
  constexpr OpTraits identity{.views_input = true, .is_identity = true};
  return {
      {.name = "Const", .shape = const_rule, .gradient = no_gradient, .traits = {.reads_only_shapes = true}},
      {.name = "HostConst", .shape = const_rule, .gradient = no_gradient, .traits = {.reads_only_shapes = true}},
      placeholder_op("Placeholder"),
      placeholder_op("PlaceholderV2"),
      {.name = "PlaceholderWithDefault",
       .shape = placeholder_with_default_rule,
       .gradient = pass_gradients_through,
       .traits = identity},
      {.name = "Identity", .shape = forward_all, .gradient = pass_gradients_through, .traits = identity},
      {.name = "RefIdentity", .shape = forward_all, .gradient = pass_gradients_through, .traits = identity},
      {.name = "IdentityN", .shape = forward_all, .gradient = pass_gradients_through, .traits = identity},
      {.name = "DebugGradientIdentity", .shape = forward_all, .gradient = pass_gradients_through, .traits = identity},
      {.name = "DebugGradientRefIdentity",
       .shape = forward_all,
       .gradient = pass_gradients_through,
       .traits = identity},
      {.name = "GuaranteeConst", .shape = guarantee_const_rule, .traits = {.views_input = true}},
      {.name = "DeepCopy", .shape = forward_all, .kernel = plain_kernel(snapshot_kernel)},
      {.name = "StopGradient", .shape = forward_all, .gradient = no_gradient, .traits = identity},
      {.name = "PreventGradient", .shape = forward_all, .gradient = refuse_gradient, .traits = identity},
      {.name = "Snapshot",
       .shape = forward_all,
       .kernel = plain_kernel(snapshot_kernel),
       .gradient = pass_gradients_through},
      {.name = "EnsureShape",
       .shape = ensure_shape_rule,
       .gradient = pass_gradients_through,
       .traits = {.views_input = true}},
  };
}

}  // namespace runnel
