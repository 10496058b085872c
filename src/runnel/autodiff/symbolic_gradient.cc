#include "runnel/autodiff/symbolic_gradient.h"

#include <algorithm>

#include "runnel/autodiff/reverse_sweep.h"
#include "runnel/graph/custom_gradient.h"
#include "runnel/graph/structure_nodes.h"
#include "runnel/graph/zero_gradient.h"

namespace runnel {
namespace {

/// `name` is that of a function or of an op.
Operands results_of(Graph& body, const Graph& library, const FunctionName& name, const Operands& xs) {
  if (const Op* op = find_op(name.name)) return body.apply(*op, xs, name.attrs ? *name.attrs : Attrs()).outputs;
  const std::shared_ptr<const Function> function = library.function(name);
  const auto has_type_of = [](const Node* argument, const AnyOperand& x) {
    return argument->outputs[0].dtype == x.dtype();
  };
  if (!std::ranges::equal(function->arguments, xs, has_type_of)) {
    throw InvalidArgument("the first {} inputs are not what function '{}' takes", xs.size(), name.name);
  }
  return add_call_of(body, name, /*is_stateful=*/true, xs, {function->results.begin(), function->results.end()})
      .outputs;
}

Operands gradients_of(const FunctionBuilder& builder, const FunctionName& name, const Operands& xs,
                      std::span<const AnyOperand> dys) {
  const Operands results = results_of(builder.body(), builder.library(), name, xs);
  if (results.empty() || !std::ranges::equal(results, dys, {}, &AnyOperand::dtype, &AnyOperand::dtype)) {
    throw InvalidArgument("the last {} inputs are not gradients for the results of '{}'", dys.size(), name.name);
  }
  Operands gradients = made_dense(reverse_sweep(forward_ops(results), results, xs, dys), xs);
  for (size_t i = 0; i < xs.size(); ++i) {
    if (!gradients[i].valid()) gradients[i] = zero_gradient(xs[i]);
  }
  return gradients;
}

}  // namespace

SymbolicGradient expand_symbolic_gradient(const Node& node, const Graph& library) {
  auto extended = std::make_unique<Graph>();
  for (const std::string& name : library.function_names()) extended->add_function(name, library.find_function(name));
  const auto& name = node.attrs.get<FunctionName>("f");
  if (auto custom = custom_gradient(library, name)) return {std::move(extended), *std::move(custom)};

  const size_t count = node.outputs.size();
  if (count > node.inputs.size())
    throw InvalidArgument("{} inputs cannot have {} gradients", node.inputs.size(), count);
  std::vector<ValueInfo> parameters;
  parameters.reserve(node.inputs.size());
  for (const Endpoint input : node.inputs) parameters.push_back({.dtype = input.info().dtype});
  for (size_t i = 0; i < count; ++i) {
    if (parameters[i].dtype == DType::resource) parameters[i].contents = {{.dtype = node.outputs[i].dtype}};
  }
  FunctionBuilder builder(*extended, *extended);
  builder.trace(parameters, [&](std::span<const AnyOperand> inputs) {
    const auto xs = inputs.first(count);
    return gradients_of(builder, name, {xs.begin(), xs.end()}, inputs.subspan(count));
  });
  FunctionName function = builder.finish(name.name + "_gradient", {});
  return {std::move(extended), std::move(function)};
}

}  // namespace runnel
