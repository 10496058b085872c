// The function sees its arguments through `StopGradient`. Its results, its arguments and whatever the gradient captures
// then pass through one `IdentityN`, whose attributes carry the gradient.

#include "runnel/autodiff/with_gradient.h"

#include "runnel/autodiff/reverse_sweep.h"
#include "runnel/autodiff/structure_gradients.h"
#include "runnel/compute/device_tensor.h"
#include "runnel/graph/call.h"
#include "runnel/graph/resources.h"
#include "runnel/graph/structure_nodes.h"

namespace runnel {
namespace {

/// A function of the library in a graph, and a `Closure` on a tape.
constexpr const char* gradient_attr = "_given_gradient";
constexpr const char* result_count_attr = "_given_gradient_results";
constexpr const char* argument_count_attr = "_given_gradient_arguments";

struct Closure final : Object {
  explicit Closure(FlatFunction function) : function(std::move(function)) {}
  std::string kind() const override { return "gradient function"; }

  FlatFunction function;
};

void append(Operands& operands, std::span<const AnyOperand> more) {
  operands.insert(operands.end(), more.begin(), more.end());
}

void check_count(size_t gradients, size_t arguments) {
  if (gradients != arguments) {
    throw InvalidArgument("the gradient function gives {} operands. It must give one for each of the {} arguments.",
                          gradients, arguments);
  }
}

/// Adds what it captures to `inputs`.
FunctionName trace_gradient(Graph& graph, const FlatFunction& gradient, const Operands& xs, const Operands& ys,
                            Operands& inputs) {
  std::vector<ValueInfo> parameters;
  for (const AnyOperand& x : xs) parameters.push_back(describe_operand(x));
  for (const AnyOperand& y : ys) parameters.push_back(describe_operand(y));
  for (const AnyOperand& y : ys) parameters.push_back(describe_gradient(y));
  FunctionBuilder builder(graph, library_of(graph));
  builder.trace(parameters, gradient);
  check_count(builder.results().size(), xs.size());
  const Operands captures = builder.captured();
  append(inputs, captures);
  return builder.finish("given_gradient", captures);
}

Operands call_gradient_function(const AttrValue& gradient, const Operands& inputs) {
  if (const auto* closure = gradient.as<Tensor>()) return object_of<Closure>(*closure).function(inputs);
  const auto* name = gradient.as<FunctionName>();
  if (name == nullptr) throw InvalidArgument("attribute '{}' must name a function", gradient_attr);
  Graph& library = library_of(*inputs[0].endpoint().node->graph);
  const std::vector<Endpoint>& results = library.function(*name)->results;
  return add_call_of(inputs[0].environment(), *name, /*is_stateful=*/true, inputs, {results.begin(), results.end()})
      .outputs;
}

}  // namespace

Results detail::flat_with_gradient(const FlatFunction& function, FlatFunction gradient, const Operands& xs) {
  if (xs.empty()) throw InvalidArgument("with_gradient needs at least one argument to give a gradient for");
  Operands cut_off;
  for (const AnyOperand& x : xs) cut_off.push_back(apply_op("StopGradient", {x}).outputs[0]);
  const Operands ys = function(cut_off);
  Operands inputs = ys;
  append(inputs, xs);
  Attrs attrs{{result_count_attr, std::ssize(ys)}, {argument_count_attr, std::ssize(xs)}};
  Environment& environment = current_environment(xs[0].environment());
  Results results;
  if (auto* graph = dynamic_cast<Graph*>(&environment)) {
    attrs.set(gradient_attr, trace_gradient(*graph, gradient, xs, ys, inputs));
    results = apply_op("IdentityN", inputs, std::move(attrs));
  } else {
    attrs.set(gradient_attr, scalar(Variant{std::make_shared<Closure>(std::move(gradient))}));
    for (const AnyOperand& y : ys) {
      results.outputs.push_back(y.is_on_gpu() ? AnyOperand(environment, y.device_tensor()->reshaped(y.shape()))
                                              : environment.constant(y.tensor().retained()));
    }
    OpRecorder::record_in_all(op_named("IdentityN"), attrs, inputs, results.outputs);
  }
  results.outputs.resize(ys.size());
  return results;
}

bool has_given_gradient(const Attrs& attrs) { return attrs.find(gradient_attr) != nullptr; }

void given_gradient(GradientContext& g) {
  const int64_t results = g.attr<int64_t>(result_count_attr);
  const int64_t arguments = g.attr<int64_t>(argument_count_attr);
  if (results < 0 || results > g.output_count() || arguments < 1 || arguments > g.input_count() - results) {
    throw InvalidArgument("{} inputs cannot be {} results and {} arguments", g.input_count(), results, arguments);
  }
  const int first_x = static_cast<int>(results);
  const int first_capture = static_cast<int>(results + arguments);
  Operands inputs;
  for (int x = first_x; x < first_capture; ++x) inputs.push_back(g.input(x));
  for (int y = 0; y < first_x; ++y) inputs.push_back(g.output(y));
  for (int y = 0; y < first_x; ++y) inputs.push_back(g.upstream(y));
  for (int capture = first_capture; capture < g.input_count(); ++capture) inputs.push_back(g.input(capture));
  const Operands dxs = call_gradient_function(g.attrs().at(gradient_attr), inputs);
  check_count(dxs.size(), arguments);
  for (int y = 0; y < first_x; ++y) g.pass_on(y, y);
  for (int x = first_x; x < first_capture; ++x) g.set(x, dxs[x - first_x]);
}

}  // namespace runnel
