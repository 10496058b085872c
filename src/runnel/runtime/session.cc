#include "runnel/runtime/session.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "runnel/base/denormals.h"
#include "runnel/graph/file_access.h"
#include "runnel/graph/network_access.h"
#include "runnel/runtime/executor.h"
#include "runnel/runtime/feeding.h"
#include "runnel/runtime/partial_run.h"
#include "runnel/runtime/profiler.h"
#include "runnel/tensor/spare_strings.h"

namespace runnel {
namespace {

// A program that keeps fetching new nodes would otherwise keep a plan for each.
constexpr size_t max_plans = 128;

void check_node(const Graph& graph, const Node* node) {
  if (!node) throw InvalidArgument("a feed, fetch or target is empty. An eager op has already run.");
  if (node->graph != &graph) throw InvalidArgument("node '{}' is not in this session's graph", node->name);
}

Subgraph checked_subgraph(const Graph& graph, Subgraph subgraph) {
  for (const std::vector<Endpoint>* endpoints : {&subgraph.feeds, &subgraph.fetches}) {
    for (const Endpoint endpoint : *endpoints) {
      check_node(graph, endpoint.node);
      if (endpoint.index < 0 || endpoint.index >= std::ssize(endpoint.node->outputs)) {
        throw OutOfRange("there is no '{}': that node has {} outputs", endpoint, endpoint.node->outputs.size());
      }
    }
  }
  for (const Node* target : subgraph.targets) check_node(graph, target);
  return subgraph;
}

Subgraph checked_subgraph(const Graph& graph, std::span<const Endpoint> feeds, std::span<const Endpoint> fetches,
                          std::span<const Node* const> targets) {
  return checked_subgraph(
      graph, {{feeds.begin(), feeds.end()}, {fetches.begin(), fetches.end()}, {targets.begin(), targets.end()}});
}

struct CachedPlan {
  CachedPlan(Subgraph asked, Engine& engine)
      : subgraph(std::move(asked)), plan(subgraph, engine), path_routes(plan.program(), plan.program().arguments) {
    for (const Endpoint feed : subgraph.feeds) feed_specs.push_back(feed_spec(feed, engine.options));
  }

  bool serves(std::span<const Feed> feeds, std::span<const Endpoint> fetches,
              std::span<const Node* const> targets) const {
    return std::ranges::equal(fetches, subgraph.fetches) && std::ranges::equal(targets, subgraph.targets) &&
           std::ranges::equal(feeds, subgraph.feeds, {}, &Feed::target);
  }

  Subgraph subgraph;
  Plan plan;
  PathRoutes path_routes;
  std::vector<TensorSpec> feed_specs;
};

}  // namespace

struct Session::State {
  State(const Graph& graph, const SessionOptions& options) : shared_engine(std::make_shared<Engine>(graph, options)) {}

  std::shared_ptr<CachedPlan> plan_for(std::span<const Feed> feeds, std::span<const Endpoint> fetches,
                                       std::span<const Node* const> targets) {
    {
      const std::scoped_lock lock(mutex);
      const auto found =
          std::ranges::find_if(plans, [&](const auto& plan) { return plan->serves(feeds, fetches, targets); });
      if (found != plans.end()) {
        plans.splice(plans.begin(), plans, found);
        return *found;
      }
    }
    Subgraph subgraph{.fetches = {fetches.begin(), fetches.end()}, .targets = {targets.begin(), targets.end()}};
    for (const Feed& feed : feeds) subgraph.feeds.push_back(feed.target);
    auto plan = std::make_shared<CachedPlan>(checked_subgraph(engine.graph, std::move(subgraph)), engine);
    const std::scoped_lock lock(mutex);
    if (plans.size() == max_plans) plans.pop_back();
    return plans.emplace_front(std::move(plan));
  }

  std::vector<Tensor> run(std::span<const Feed> feeds, std::span<const Endpoint> fetches,
                          std::span<const Node* const> targets, const RunOptions& options) {
    engine.check_can_run();
    const FlushDenormals flush;
    const Resources::Deadline deadline = deadline_after(options.timeout);
    const std::shared_ptr<CachedPlan> cached = plan_for(feeds, fetches, targets);
    const Lender<ScratchBuffer>::Loan arena = engine.arenas.borrow();
    const auto profiler = options.profile ? std::make_unique<Profiler>(*options.profile) : nullptr;
    const Run run{engine, *arena, deadline, profiler.get()};
    RunState state{.deadline = deadline};
    const RunState::Current current(state);
    Executor executor(cached->plan, run);
    for (size_t i = 0; i < feeds.size(); ++i) {
      const Tensor& value = checked_feed(feeds[i], cached->feed_specs[i]);
      cached->path_routes.grant(i, value, state);
      executor.set_argument(i, value.borrowed());
    }
    executor.finish();
    std::vector<Tensor> results = executor.take_results();
    for (size_t i = 0; i < results.size(); ++i) make_fit_to_return(results[i], fetches[i]);
    return results;
  }

  const std::shared_ptr<Engine> shared_engine;  // A partial run may outlive the session.
  Engine& engine = *shared_engine;
  const std::shared_ptr<FileAccess> files = FileAccess::of(engine.resources);
  std::mutex mutex;
  std::list<std::shared_ptr<CachedPlan>> plans;  // Most recently used first.
  PartialPlans partial_plans;
};

Session::Session(const Graph& graph, SessionOptions options) : state_(std::make_unique<State>(graph, options)) {}

Session::~Session() {
  close();
  state_.reset();  // Its variables and tables may hold strings that become spare.
  free_spare_strings();
}

std::vector<Tensor> Session::run(std::span<const Feed> feeds, std::span<const Endpoint> fetches,
                                 std::span<const Node* const> targets, const RunOptions& options) {
  try {
    return state_->run(feeds, fetches, targets, options);
  } catch (const std::bad_alloc&) {
    rethrow_with_context("");
  }
}

PartialRun Session::start_partial_run(std::span<const Endpoint> feeds, std::span<const Endpoint> fetches,
                                      std::span<const Node* const> targets) {
  state_->engine.check_graph_exists();
  const Subgraph subgraph = checked_subgraph(state_->engine.graph, feeds, fetches, targets);
  return state_->partial_plans.start(subgraph, state_->shared_engine);
}

std::vector<std::string> Session::missing_ops(std::span<const Endpoint> feeds, std::span<const Endpoint> fetches,
                                              std::span<const Node* const> targets) const {
  state_->engine.check_graph_exists();
  const Graph& graph = state_->engine.graph;
  Program program = lower(checked_subgraph(graph, feeds, fetches, targets), graph);
  schedule(program);
  return runnel::missing_ops(program);
}

void Session::confine_files(const std::string& folder, bool allow_fed_paths) {
  state_->files->confine(folder, allow_fed_paths);
  NetworkAccess::of(state_->engine.resources)->confine();
}

void Session::open_folder(const std::string& folder) { state_->files->open(folder); }

void Session::open_address(const std::string& address) { NetworkAccess::of(state_->engine.resources)->open(address); }

ThreadPool& Session::pool() const {
  Engine& engine = state_->engine;
  return engine.working_runs + 1 >= engine.pool.threads() ? ThreadPool::serial() : engine.pool;
}

void Session::close() {
  state_->engine.is_closed = true;
  state_->engine.host->functions->close();
}

}  // namespace runnel
