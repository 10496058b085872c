#include "runnel/variables/variable.h"

#include <vector>

#include "runnel/functions/composing.h"
#include "runnel/graph/resources.h"
#include "runnel/variables/store_state.h"

namespace runnel {
namespace {

// Marking the node spares the graph a list of its variables.
constexpr const char* initializer_mark = "_is_initializer";

std::string name_in_store(Scope scope, std::string_view name) {
  const VariableStore* store = VariableStore::current(scope);
  if (!store) return std::string(name);
  return first_free_name(name, [&](const std::string& candidate) { return store->state().places.contains(candidate); });
}

/// "4 5 0,2:0,5" for the first two rows of a 4 by 5 tensor.
std::string slice_text(const VariablePart& part, const Shape& shape) {
  std::string text;
  for (const int64_t size : part.whole_shape) text += fmt::format("{} ", size);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    text += fmt::format("{}{},{}", axis == 0 ? "" : ":", part.start[axis], shape[axis]);
  }
  return text;
}

}  // namespace

AnyOperand initial_value_of(Scope scope, std::string_view name, const TensorSpec& contents,
                            const Initializer& initializer) try {
  if (!initializer) throw InvalidArgument("it has no initializer");
  const KeysOfVariable keys(name);
  const HoldExactName hold(scope);
  const NoControlDependencies unordered(scope);
  const NameScope name_scope(scope, fmt::format("{}/initial_value", name));
  AnyOperand value = initializer(scope, contents.shape, contents.dtype);
  if (value.dtype() != contents.dtype || !value.shape().compatible_with(contents.shape)) {
    throw InvalidArgument("it is {}{}, but its initializer gave {}{}", contents.dtype, contents.shape, value.dtype(),
                          value.shape());
  }
  const Shape known = merge(value.shape(), contents.shape);
  return known == value.shape() ? value : apply_op("EnsureShape", {value}, {{"shape", known}}).outputs[0];
} catch (const Error&) {
  rethrow_with_context(fmt::format("variable '{}'", name));
}

AnyVariable::AnyVariable(std::string name, TensorSpec contents, VariableRole role)
    : name_(std::move(name)), contents_(std::move(contents)), role_(std::move(role)) {
  role_.trainable = role_.trainable && !role_.local && (floats | complexes).contains(dtype());
  if (role_.part && role_.part->is_shard) role_.part->whole_name = name_;
  if (role_.part &&
      (role_.part->whole_shape.rank() != shape().rank() || std::ssize(role_.part->start) != shape().rank())) {
    throw InvalidArgument("variable '{}' of shape {} cannot lie at {} in one of shape {}", name_, shape(),
                          role_.part->start, role_.part->whole_shape);
  }
}

AnyVariable::AnyVariable(const AnyOperand& initial_value, std::string_view name, VariableRole role)
    : AnyVariable(name_in_store(initial_value.scope(), name), {initial_value.dtype(), initial_value.shape()},
                  std::move(role)) {
  if (FunctionBuilder::tracing(initial_value.environment())) {
    throw InvalidArgument("variable '{}' would be made anew by each call of a traced function. Make it outside.", name);
  }
  const Scope home = initial_value.scope();
  const NameScope name_scope(home, name_);
  const NoControlDependencies unordered(home);
  Attrs attrs{{"dtype", dtype()}, {"shape", shape()}, {"debug_name", name_}};
  if (initial_value.is_eager()) attrs.set("shared_name", std::string(anonymous_name));
  handle_ = apply_op(home, "VarHandleOp", {}, std::move(attrs)).outputs[0].as<Resource>();
  initializer_ = update("AssignVariableOp", initial_value, {{initializer_mark, true}});
  if (VariableStore* store = VariableStore::current(home)) store->add(*this);
}

AnyVariable::AnyVariable(Scope scope, const TensorSpec& contents, const Initializer& initializer, std::string_view name,
                         VariableRole role)
    : AnyVariable(initial_value_of(scope, name_in_store(scope, name), contents, initializer), name, std::move(role)) {}

AnyVariable AnyVariable::from_handle(const AnyOperand& handle, std::string name, VariableRole role,
                                     Operation initializer) {
  const ValueInfo info = describe_operand(handle);
  if (info.dtype != DType::resource || info.contents.size() != 1) {
    throw InvalidArgument("{} is not the handle of a variable", handle);
  }
  AnyVariable variable(std::move(name), info.contents[0], std::move(role));
  variable.handle_ = handle.as<Resource>();
  variable.initializer_ = initializer;
  return variable;
}

Saveable AnyVariable::saveable() const {
  return {.name = role_.part ? role_.part->whole_name : name_,
          .save = [*this] { return std::vector{read()}; },
          .restore = [*this](const std::vector<AnyOperand>& values) { return assign(values.at(0)); },
          .slice = role_.part ? slice_text(*role_.part, shape()) : "",
          .shape = shape(),
          .is_shard = is_shard(*this)};
}

AnyOperand AnyVariable::read() const { return apply_op("ReadVariableOp", {handle_}, {{"dtype", dtype()}}).outputs[0]; }

AnyOperand AnyVariable::gather(const Literal& indices) const {
  return apply_op("ResourceGather", {handle_, operand_for(indices, DType::invalid)}, {{"dtype", dtype()}}).outputs[0];
}

Operand<bool> AnyVariable::is_initialized() const {
  return apply_op("VarIsInitializedOp", {handle_}).outputs[0].as<bool>();
}

Operation AnyVariable::assign(const Literal& value) const {
  return update("AssignVariableOp", value, {{"validate_shape", shape().is_known()}});
}

Operation AnyVariable::assign_add(const Literal& value) const { return update("AssignAddVariableOp", value); }

Operation AnyVariable::assign_sub(const Literal& value) const { return update("AssignSubVariableOp", value); }

Operation AnyVariable::scatter_assign(const Literal& indices, const Literal& rows) const {
  return scatter("ResourceScatterUpdate", indices, rows);
}

Operation AnyVariable::scatter_add(const Literal& indices, const Literal& rows) const {
  return scatter("ResourceScatterAdd", indices, rows);
}

Operation AnyVariable::scatter_sub(const Literal& indices, const Literal& rows) const {
  return scatter("ResourceScatterSub", indices, rows);
}

Operation AnyVariable::scatter_mul(const Literal& indices, const Literal& rows) const {
  return scatter("ResourceScatterMul", indices, rows);
}

Operation AnyVariable::scatter_div(const Literal& indices, const Literal& rows) const {
  return scatter("ResourceScatterDiv", indices, rows);
}

Operation AnyVariable::scatter_min(const Literal& indices, const Literal& rows) const {
  return scatter("ResourceScatterMin", indices, rows);
}

Operation AnyVariable::scatter_max(const Literal& indices, const Literal& rows) const {
  return scatter("ResourceScatterMax", indices, rows);
}

AnyOperand AnyVariable::operand_for(const Literal& value, DType dtype) const {
  const HoldExactName hold(scope());
  return detail::to_operand(value, dtype, &handle_.environment());
}

Operation AnyVariable::update(std::string_view op, const Literal& value, Attrs attrs) const {
  return apply_op(op, {handle_, operand_for(value, dtype())}, std::move(attrs)).operation;
}

Operation AnyVariable::scatter(std::string_view op, const Literal& indices, const Literal& rows) const {
  return apply_op(op, {handle_, operand_for(indices, DType::invalid), operand_for(rows, dtype())}).operation;
}

bool is_shard(const AnyVariable& variable) {
  const std::optional<VariablePart>& part = variable.role().part;
  return part && part->is_shard;
}

bool is_initializer(Operation operation) { return operation.node() && operation.node()->attrs.find(initializer_mark); }

void add_to_initializer(Scope scope, Operation operation) {
  if (!operation.node()) return;
  const ControlDependencies after(scope, {operation});
  const Operation marked = apply_op(scope, "NoOp", {}, {{initializer_mark, true}}).operation;
  if (const VariableStore* store = VariableStore::current(scope))
    store->state().later_initializers.emplace_back(marked);
}

Operation initialize_variables(Graph& graph) {
  std::vector<NodeRef> initializers;
  for (int id = 0; id < graph.node_count(); ++id) {
    const Operation operation(graph.node(id));
    if (is_initializer(operation)) initializers.emplace_back(operation);
  }
  return run_after(graph, initializers);
}

Operation initialize_variables(Scope scope, const std::vector<AnyVariable>& variables) {
  std::vector<NodeRef> initializers;
  for (const AnyVariable& variable : variables) {
    if (variable.initializer().node()) initializers.emplace_back(variable.initializer());
  }
  return run_after(scope, initializers);
}

Operand<std::string> uninitialized_variables(Scope scope, const std::vector<AnyVariable>& variables) {
  std::vector<std::string> names;
  std::vector<AnyOperand> states;
  const HoldExactName hold(scope);
  for (const AnyVariable& variable : variables) {
    names.push_back(variable.name());
    states.push_back(variable.is_initialized());
  }
  Operand<std::string> all = constant<std::string>(scope, names);
  if (variables.empty()) return all;
  const AnyOperand is_missing = apply_op("LogicalNot", apply_op("Pack", states).outputs).outputs[0];
  return apply_op("GatherNd", {all, apply_op("Where", {is_missing}).outputs[0]}).outputs[0].as<std::string>();
}

}  // namespace runnel
