// A host, and the plans that it runs for kernels that call functions.

#include "runnel/graph/run_state.h"
#include "runnel/runtime/engine.h"
#include "runnel/runtime/executor.h"

namespace runnel {
namespace {

// Each level takes a few kilobytes of the caller's stack.
constexpr int max_nested_calls = 200;

class FunctionPlan final : public PreparedFunction {
 public:
  // What holds this may itself be among the host's resources, so it must not own the host.
  FunctionPlan(std::shared_ptr<const Graph> library, const FunctionName& name, Host& host)
      : library_(std::move(library)),
        function_(library_->function(name)),
        engine_(*library_, {std::shared_ptr<void>(), &host}, Engine::Use::host_only),
        plan_(Subgraph::of(*function_, name.name + "/"), engine_, &op_states_) {}

  void call(std::vector<Tensor>& values, const Caller& caller) override {
    check_arguments(values);
    const RunState* outer = RunState::current();
    RunState state{.deadline = caller.deadline, .caller = &caller, .depth = outer ? outer->depth + 1 : 1};
    if (state.depth > max_nested_calls) {
      throw ResourceExhausted("the functions of datasets call each other more than {} deep", max_nested_calls);
    }
    const RunState::Current current(state);
    const Lender<ScratchBuffer>::Loan arena = engine_.arenas.borrow();
    const Run run{.engine = engine_, .arena = *arena, .deadline = caller.deadline, .caller = &caller};
    Executor executor(plan_, run);
    for (size_t i = 0; i < values.size(); ++i) executor.set_argument(i, std::move(values[i]));
    executor.finish();
    values = executor.take_results();
    for (Tensor& value : values) {
      if (!value.valid()) {
        throw InvalidArgument("function '{}' gave a value from a branch that was not taken", function_->name);
      }
      if (value.is_borrowed()) value = value.copy();
    }
  }

 private:
  void check_arguments(const std::vector<Tensor>& values) const {
    const std::vector<const Node*>& arguments = function_->arguments;
    if (values.size() != arguments.size()) {
      throw InvalidArgument("function '{}' takes {} tensors, not {}", function_->name, arguments.size(), values.size());
    }
    for (size_t i = 0; i < values.size(); ++i) {
      if (const DType wanted = arguments[i]->outputs[0].dtype; values[i].dtype() != wanted) {
        throw InvalidArgument("argument {} of function '{}' must be {}, not {}", i, function_->name, wanted, values[i]);
      }
    }
  }

  std::shared_ptr<const Graph> library_;
  std::shared_ptr<const Function> function_;
  Resources op_states_;
  Engine engine_;
  Plan plan_;
};

class PlanRunner final : public FunctionRunner {
 public:
  explicit PlanRunner(Host& host) : FunctionRunner(host.resources, host.pool), host_(host) {}

  std::shared_ptr<PreparedFunction> prepare(std::shared_ptr<const Graph> library,
                                            const FunctionName& function) override {
    return std::make_shared<FunctionPlan>(std::move(library), function, host_);
  }

 private:
  Host& host_;
};

}  // namespace

Host::Host(int threads) : pool(threads), functions(std::make_shared<PlanRunner>(*this)) {
  resources.find_or_create(FunctionRunner::resource_kind, "", "", [&] { return functions; });
}

Host::~Host() {
  functions->close();
  functions->crew.dismiss();
}

}  // namespace runnel
