#include "runnel/runtime/traced_function.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "runnel/base/denormals.h"
#include "runnel/graph/control_flow.h"
#include "runnel/graph/function_builder.h"
#include "runnel/graph/recording.h"
#include "runnel/runtime/eager_plan.h"

namespace runnel::detail {
namespace {

/// As much of an argument as a trace may rely on.
ValueInfo parameter_for(const AnyOperand& argument) {
  ValueInfo info = describe_operand(argument);
  info.shape = Shape::of_rank(info.shape.rank());
  return info;
}

bool same_type(const ValueInfo& a, const ValueInfo& b) {
  return a.dtype == b.dtype && a.shape == b.shape && a.contents == b.contents;
}

/// The plan of a callable, for one eager context and one set of argument types.
class TracedPlan {
 public:
  TracedPlan(Eager& eager, const std::string& name, const FlatFunction& function, std::vector<ValueInfo> parameters)
      : parameters_(std::move(parameters)), engine_(library_, host_of(eager), use_for_function(eager)) {
    FunctionBuilder builder(eager, library_);
    builder.trace(parameters_, function);
    captures_ = builder.captured();
    const FunctionName traced = builder.finish(name, captures_);
    // An op's state is kept under its path, in resources that all the traces of an eager context share.
    static std::atomic<int64_t> count = 0;
    const FlushDenormals flush;
    plan_ =
        std::make_unique<Plan>(Subgraph::of(*library_.function(traced), fmt::format("{}_{}/", name, ++count)), engine_);
  }

  bool serves(const Eager& eager, std::span<const ValueInfo> parameters) const {
    return engine_.host == host_of(eager) && engine_.use == use_for_function(eager) &&
           std::ranges::equal(parameters, parameters_, same_type);
  }

  Operands run(Eager& eager, const Operands& arguments) {
    return run_eagerly(*plan_, engine_, eager, arguments, captures_);
  }

 private:
  std::vector<ValueInfo> parameters_;
  Operands captures_;
  Graph library_;
  Engine engine_;
  std::unique_ptr<Plan> plan_;
};

}  // namespace

struct Traces::State {
  TracedPlan& trace_for(Eager& eager, const FlatFunction& function, const Operands& arguments) {
    std::vector<ValueInfo> parameters;
    for (const AnyOperand& argument : arguments) {
      if (&argument.environment() != &eager) {
        throw InvalidArgument("{} belongs to another graph or eager context than the first argument", argument);
      }
      parameters.push_back(parameter_for(argument));
    }
    const std::scoped_lock lock(mutex);
    for (const std::unique_ptr<TracedPlan>& trace : traces) {
      if (trace->serves(eager, parameters)) return *trace;
    }
    return *traces.emplace_back(std::make_unique<TracedPlan>(eager, name, function, std::move(parameters)));
  }

  std::string name;
  std::mutex mutex;
  std::vector<std::unique_ptr<TracedPlan>> traces;
};

Traces::Traces(std::string name) : state_(std::make_shared<State>()) { state_->name = std::move(name); }

Results Traces::call(Scope scope, const FlatFunction& function, const Operands& arguments) const {
  auto* eager = dynamic_cast<Eager*>(&current_environment(scope.environment()));
  if (!eager || is_recording()) return flat_call(scope, state_->name, function, arguments);
  return {.outputs = state_->trace_for(*eager, function, arguments).run(*eager, arguments)};
}

}  // namespace runnel::detail
