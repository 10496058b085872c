#include "runnel/runtime/session.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "runnel/base/denormals.h"
#include "runnel/graph/file_access.h"
#include "runnel/runtime/executor.h"
#include "runnel/runtime/profiler.h"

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

struct CachedPlan {
  CachedPlan(Subgraph asked, Engine& engine) : subgraph(std::move(asked)), plan(subgraph, engine) {
    for (const Endpoint feed : subgraph.feeds) {
      const bool is_declared = engine.options.check_feed_shapes && feed.node->op->name().starts_with("Placeholder");
      feed_specs.push_back(
          {feed.info().dtype, is_declared ? feed.node->attrs.get<Shape>("shape") : Shape::unknown_rank()});
    }
  }

  bool serves(std::span<const Feed> feeds, std::span<const Endpoint> fetches,
              std::span<const Node* const> targets) const {
    return std::ranges::equal(fetches, subgraph.fetches) && std::ranges::equal(targets, subgraph.targets) &&
           std::ranges::equal(feeds, subgraph.feeds, {}, &Feed::target);
  }

  Subgraph subgraph;
  Plan plan;
  std::vector<TensorSpec> feed_specs;
};

void check_feed(const Feed& feed, const TensorSpec& spec) {
  if (feed.value.dtype() != spec.dtype) {
    throw InvalidArgument("'{}' takes {}, but it was fed {}", feed.target, spec.dtype, feed.value);
  }
  if (!spec.shape.compatible_with(feed.value.shape())) {
    throw InvalidArgument("'{}' takes shape {}, but it was fed shape {}", feed.target, spec.shape, feed.value.shape());
  }
}

Resources::Deadline deadline_after(std::chrono::milliseconds timeout) {
  constexpr std::chrono::years longest(100);  // The clock counts nanoseconds in 63 bits.
  if (timeout.count() <= 0 || timeout > longest) return std::nullopt;
  return std::chrono::steady_clock::now() + timeout;
}

}  // namespace

struct Session::State {
  State(const Graph& graph, const SessionOptions& options) : engine(graph, options) {}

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
    if (engine.is_closed) throw FailedPrecondition("the session is closed");
    const FlushDenormals flush;
    const Resources::Deadline deadline = deadline_after(options.timeout);
    const std::shared_ptr<CachedPlan> cached = plan_for(feeds, fetches, targets);
    const Lender<ScratchBuffer>::Loan arena = engine.arenas.borrow();
    const auto profiler = options.profile ? std::make_unique<Profiler>(*options.profile) : nullptr;
    const Run run{engine, *arena, deadline, profiler.get()};
    std::list<FileAccess::Grant> fed_paths;
    Executor executor(cached->plan, run);
    for (size_t i = 0; i < feeds.size(); ++i) {
      check_feed(feeds[i], cached->feed_specs[i]);
      if (feeds[i].value.dtype() == DType::string) fed_paths.emplace_back(*files, feeds[i].value.values<std::string>());
      executor.set_argument(i, feeds[i].value.borrowed());
    }
    executor.finish();
    std::vector<Tensor> results = executor.take_results();
    for (size_t i = 0; i < results.size(); ++i) {
      if (!results[i].valid())
        throw InvalidArgument("'{}' has no value: it is on a branch that was not taken", fetches[i]);
      if (!results[i].is_unique()) results[i] = results[i].copy();
    }
    return results;
  }

  Engine engine;
  const std::shared_ptr<FileAccess> files = FileAccess::of(engine.resources);
  std::mutex mutex;
  std::list<std::shared_ptr<CachedPlan>> plans;  // Most recently used first.
};

Session::Session(const Graph& graph, SessionOptions options) : state_(std::make_unique<State>(graph, options)) {}

Session::~Session() = default;

std::vector<Tensor> Session::run(std::span<const Feed> feeds, std::span<const Endpoint> fetches,
                                 std::span<const Node* const> targets, const RunOptions& options) {
  try {
    return state_->run(feeds, fetches, targets, options);
  } catch (const std::bad_alloc&) {
    rethrow_with_context("");
  }
}

std::vector<std::string> Session::missing_ops(std::span<const Endpoint> feeds, std::span<const Endpoint> fetches,
                                              std::span<const Node* const> targets) const {
  const Graph& graph = state_->engine.graph;
  const Subgraph subgraph{
      {feeds.begin(), feeds.end()}, {fetches.begin(), fetches.end()}, {targets.begin(), targets.end()}};
  Program program = lower(checked_subgraph(graph, subgraph), graph);
  schedule(program);
  return runnel::missing_ops(program);
}

void Session::confine_files(const std::string& folder, bool allow_fed_paths) {
  state_->files->confine(folder, allow_fed_paths);
}

void Session::close() {
  state_->engine.is_closed = true;
  state_->engine.resources.notify();
}

}  // namespace runnel
