#include "runnel/graph/function_builder.h"

#include <algorithm>

#include "runnel/graph/bound_op.h"
#include "runnel/graph/scope_settings.h"
#include "runnel/graph/variable_state.h"

namespace runnel {
namespace {

thread_local FunctionBuilder* innermost_builder = nullptr;

class BuiltFunction final : public FunctionSource {
 public:
  explicit BuiltFunction(std::shared_ptr<const Function> function) : function_(std::move(function)) {}
  std::shared_ptr<const Function> instantiate(const Attrs& /*attrs*/) const override { return function_; }

 private:
  std::shared_ptr<const Function> function_;
};

/// Of the guards around a function, only the seed reaches into its body. The rest apply to the node that calls it.
class InheritedSeed : ScopeGuard {
 public:
  InheritedSeed(Scope body, const ScopeSettings* outer) : ScopeGuard(body, outer != nullptr) {
    if (!outer) return;
    settings()->seed = outer->seed;
    settings()->seeded_ops = outer->seeded_ops;
  }
};

/// The value of an operand that is better copied into a body than passed to it: an eager tensor, which cannot change,
/// or a short constant of integers, which shape rules may want to see.
const Tensor* value_to_copy(const AnyOperand& operand) {
  if (operand.dtype() == DType::resource || operand.dtype() == DType::variant) return nullptr;
  if (operand.is_eager()) return &operand.tensor();
  const Node& node = *operand.endpoint().node;
  if (node.op->name() != "Const" || !integers.contains(operand.dtype())) return nullptr;
  const auto& value = node.attrs.get<Tensor>("value");
  return value.size() <= max_rank ? &value : nullptr;
}

bool is_effect(const Op& op, std::span<const ArgType> inputs) {
  const OpTraits& traits = op.spec.traits;
  if (traits.is_structure) return op.signature.is_stateful;
  return !traits.is_identity && !traits.names_resource && !only_reads_variable(op) && !is_pure(op, inputs, {});
}

}  // namespace

FunctionBuilder::FunctionBuilder(Environment& parent, Graph& library)
    : parent_(parent), enclosing_(tracing(parent)), library_(library), function_(std::make_shared<Function>()) {}

FunctionBuilder::FunctionBuilder(Graph& library)
    : parent_(library), enclosing_(nullptr), library_(library), function_(std::make_shared<Function>()) {}

FunctionBuilder* FunctionBuilder::tracing(const Environment& environment) {
  return innermost_builder && innermost_builder->is_within(environment) ? innermost_builder : nullptr;
}

bool FunctionBuilder::is_within(const Environment& environment) const {
  return &environment == &body() || &environment == &parent_ || (enclosing_ && enclosing_->is_within(environment));
}

Operands FunctionBuilder::captured() const {
  Operands operands;
  for (const Capture& capture : captures_) {
    if (capture.is_argument) operands.push_back(capture.outer);
  }
  return operands;
}

void FunctionBuilder::trace(std::span<const ValueInfo> parameters, const FlatFunction& function) {
  Operands arguments;
  for (const ValueInfo& parameter : parameters) {
    arguments.push_back(add_argument(parameter));
    function_->arguments.push_back(arguments.back().endpoint().node);
  }
  const InheritedSeed seed(body(), scope_settings(parent_));
  const OutsideFunctions restore_on_exit;
  innermost_builder = this;
  for (const AnyOperand& result : function(arguments)) add_result(result);
}

Results FunctionBuilder::apply(const Op& op, std::span<const AnyOperand> inputs, Attrs attrs) {
  Operands inner;
  std::vector<ArgType> types;
  for (const AnyOperand& input : inputs) {
    inner.push_back(capture(input));
    types.push_back({input.dtype()});
  }
  const bool reads = only_reads_variable(op);
  const bool changes = is_effect(op, types);
  std::vector<const Node*> after = changes ? reads_ : std::vector<const Node*>();
  if (last_effect_ && (reads || changes)) after.push_back(last_effect_);

  Results results = add_guarded_node(body(), op, inner, std::move(attrs), after);
  if (reads) reads_.push_back(results.operation.node());
  if (changes) {
    reads_.clear();
    last_effect_ = function_->control_results.emplace_back(results.operation.node());
  }
  return results;
}

AnyOperand FunctionBuilder::capture(const AnyOperand& operand) {
  if (&operand.environment() == &body()) return operand;
  if (!is_within(operand.environment())) {
    throw InvalidArgument("{} belongs neither to the function that is being traced nor to a graph around it", operand);
  }
  const AnyOperand outer = enclosing_ ? enclosing_->capture(operand) : operand;
  for (const Capture& capture : captures_) {
    if (same_operand(capture.outer, outer)) return capture.inner;
  }
  const Tensor* value = value_to_copy(outer);
  AnyOperand inner = value ? add_source("Const", "Const", {{"dtype", value->dtype()}, {"value", value->retained()}})
                           : add_argument(describe_operand(outer));
  captures_.push_back({outer, inner, value == nullptr});
  return inner;
}

AnyOperand FunctionBuilder::add_argument(const ValueInfo& info) {
  Attrs attrs;
  describe_in_placeholder(info, attrs);
  return add_source("argument", "Placeholder", std::move(attrs));
}

AnyOperand FunctionBuilder::add_source(std::string_view name, std::string_view op, Attrs attrs) {
  const Node& node = body().add({.name = body().unique_name(name), .op = &op_named(op), .attrs = std::move(attrs)});
  return AnyOperand(Endpoint{&node, 0});
}

FunctionName FunctionBuilder::finish(std::string_view name, const Operands& captures) {
  for (const AnyOperand& outer : captures) function_->arguments.push_back(capture(outer).endpoint().node);
  for (const AnyOperand& result : results_) function_->results.push_back(result.endpoint());
  return add_under_new_name(library_, std::string(name), function_);
}

OutsideFunctions::OutsideFunctions() : paused_(std::exchange(innermost_builder, nullptr)) {}

OutsideFunctions::~OutsideFunctions() { innermost_builder = paused_; }

Environment& current_environment(Environment& environment) {
  const FunctionBuilder* builder = FunctionBuilder::tracing(environment);
  return builder ? builder->body() : environment;
}

AnyOperand in_current_environment(const AnyOperand& operand) {
  FunctionBuilder* builder = operand.valid() ? FunctionBuilder::tracing(operand.environment()) : nullptr;
  return builder ? builder->capture(operand) : operand;
}

Graph& library_of(Graph& graph) {
  const FunctionBuilder* builder = FunctionBuilder::tracing(graph);
  return builder ? builder->library() : graph;
}

ValueInfo describe_operand(const AnyOperand& operand) {
  ValueInfo info{.dtype = operand.dtype(), .shape = operand.shape()};
  if (!operand.is_eager()) {
    info.contents = operand.endpoint().info().contents;
  } else if (const VariableState* variable = operand.is_on_gpu() ? nullptr : variable_behind(operand.tensor())) {
    info.contents = {variable->declared()};
  }
  return info;
}

bool same_operand(const AnyOperand& a, const AnyOperand& b) {
  if (a.is_eager() != b.is_eager()) return false;
  return a.is_eager() ? a.identity() == b.identity() : a.endpoint() == b.endpoint();
}

bool only_reads_variable(const Op& op) {
  const std::string& name = op.name();
  return name == "ReadVariableOp" || name == "ResourceGather" || name == "ResourceGatherNd" ||
         name == "VariableShape" || name == "VarIsInitializedOp" || name == "DisableCopyOnRead";
}

bool has_effect(const Node& node) { return is_effect(*node.op, expand_args(node.op->signature.inputs, node.attrs)); }

void add_to_library(Graph& library, std::shared_ptr<const Function> function) {
  std::string name = function->name;
  library.add_function(std::move(name), std::make_shared<BuiltFunction>(std::move(function)));
}

FunctionName add_under_new_name(Graph& library, const std::string& name, const std::shared_ptr<Function>& function) {
  do {
    function->name = library.unique_name(name);
  } while (library.find_function(function->name) || find_op(function->name));
  add_to_library(library, function);
  return {function->name};
}

void describe_in_placeholder(const ValueInfo& info, Attrs& attrs) {
  attrs.set("dtype", info.dtype);
  attrs.set("shape", info.shape);
  if (info.contents.empty()) return;
  std::vector<DType> dtypes;
  std::vector<Shape> shapes;
  for (const TensorSpec& held : info.contents) {
    dtypes.push_back(held.dtype);
    shapes.push_back(held.shape);
  }
  attrs.set("_handle_dtypes", std::move(dtypes));
  attrs.set("_handle_shapes", std::move(shapes));
}

}  // namespace runnel
