#include "runnel/c_api/eager_context.h"

#include "runnel/base/denormals.h"
#include "runnel/graph/op_spec.h"
#include "runnel/runtime/eager_plan.h"
#include "runnel/runtime/plan.h"

namespace runnel {

/// The plan of a function whose body is one op.
struct EagerContext::Call {
  Call(std::shared_ptr<const Graph> functions, const Eager& eager, const Op& op, std::span<const ArgType> types,
       const Attrs& attrs)
      : library(std::move(functions)), engine(*library, host_of(eager), use_for_function(eager)) {
    NodeSpec spec{.name = op.name(), .op = &op, .attrs = attrs};
    for (const ArgType& type : types) {
      function.arguments.push_back(&add_placeholder(function.body, function.body.unique_name("input"), type.dtype));
      spec.inputs.push_back({function.arguments.back(), 0});
    }
    const Node& node = function.body.add(std::move(spec), Graph::Checks::at_run);
    function.control_results.push_back(&node);
    for (int i = 0; i < std::ssize(node.outputs); ++i) function.results.push_back({&node, i});
    const FlushDenormals flush;
    // An op's state is kept under its path, which must not be that of an op in another function.
    plan = std::make_unique<Plan>(Subgraph::of(function, fmt::format("call_{:x}/", attrs.hash())), engine);
  }

  const Node& node() const { return *function.control_results[0]; }

  std::shared_ptr<const Graph> library;
  Function function;
  Engine engine;
  std::unique_ptr<Plan> plan;
};

EagerContext::EagerContext(const SessionOptions& options)
    : eager_({.threads = options.threads,
              .precision = options.precision,
              .log_placement = options.log_placement,
              .custom_device = options.custom_device}) {}

Device* EagerContext::device() const {
  const std::shared_ptr<DeviceContext>& context = host_of(eager_)->device;
  return context ? context->device().get() : nullptr;
}

void EagerContext::add_function(const SerializedFunction& function) {
  const std::scoped_lock lock(mutex_);
  runnel::add_function(*library_, function);
}

void EagerContext::remove_function(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  if (!library_->find_function(name)) throw InvalidArgument("the context has no function called '{}'", name);
  // A library only grows, and calls in progress still use this one.
  auto rest = std::make_shared<Graph>();
  for (const std::string& other : library_->function_names()) {
    if (other != name) rest->add_function(other, library_->find_function(other));
  }
  library_ = std::move(rest);
  calls_.clear();
}

std::shared_ptr<const Graph> EagerContext::library() const {
  const std::scoped_lock lock(mutex_);
  return library_;
}

void EagerContext::forget_plans() {
  const std::scoped_lock lock(mutex_);
  calls_.clear();
}

std::shared_ptr<EagerContext::Call> EagerContext::call_for(const Op& op, std::span<const ArgType> types,
                                                           const Attrs& attrs) {
  const std::scoped_lock lock(mutex_);
  for (const std::shared_ptr<Call>& call : calls_) {
    if (call->node().op == &op && call->node().attrs == attrs && call->engine.use == use_for_function(eager_))
      return call;
  }
  return calls_.emplace_back(std::make_shared<Call>(library_, eager_, op, types, attrs));
}

std::vector<AnyOperand> EagerContext::run(const Op& op, std::span<const AnyOperand> inputs,
                                          std::span<const ArgType> types, Attrs attrs) {
  if (!op.spec.traits.is_structure && !takes_functions(op)) return eager_.apply(op, inputs, std::move(attrs)).outputs;
  const std::shared_ptr<Call> call = call_for(op, types, resolve_attrs(op.signature, types, std::move(attrs)));
  return run_eagerly(*call->plan, call->engine, eager_, inputs);
}

}  // namespace runnel
