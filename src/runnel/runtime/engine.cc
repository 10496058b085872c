#include "runnel/runtime/engine.h"

#include "runnel/runtime/plan.h"

namespace runnel {

Engine::Engine(const Graph& graph, const SessionOptions& options)
    : graph(graph),
      options(options),
      host(std::make_shared<Host>(options.threads)),
      device(DeviceContext::open(options)) {}

Engine::Engine(const Graph& graph, std::shared_ptr<Host> shared, Use use)
    : graph(graph), use(use), host(std::move(shared)), device(is_eager() ? host->device : nullptr) {}

Plan& Engine::plan_of(const FunctionName& function) {
  const AttrValue key(function);
  const std::scoped_lock lock(mutex_);
  for (const auto& [name, plan] : function_plans_) {
    if (name == key) return *plan;
  }
  auto plan = std::make_shared<Plan>(Subgraph::of(*graph.function(function), function.name + "/"), *this);
  return *function_plans_.emplace_back(key, std::move(plan)).second;
}

void Engine::check_graph_exists() const {
  if (graph_lifetime_.has_ended()) {
    throw FailedPrecondition("the session's graph has been destroyed. Keep the Graph for as long as it is run.");
  }
}

void Engine::check_can_run() const {
  check_graph_exists();
  if (is_closed) throw FailedPrecondition("the session is closed");
}

void Run::check_still_wanted() const {
  if (caller) return caller->check_still_wanted();
  if (engine.is_closed.load(std::memory_order_relaxed)) throw Cancelled("the session was closed during the run");
  if (deadline && std::chrono::steady_clock::now() >= *deadline) throw DeadlineExceeded("the run timed out");
}

}  // namespace runnel
