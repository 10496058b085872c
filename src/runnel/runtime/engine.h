#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "runnel/base/block_cache.h"
#include "runnel/base/lender.h"
#include "runnel/base/memory.h"
#include "runnel/graph/function_runner.h"
#include "runnel/runtime/device_context.h"
#include "runnel/runtime/session.h"
#include "runnel/runtime/weights.h"

namespace runnel {

class Plan;
class Profiler;

/// The threads and the state that ops run with. An eager context shares its own with the functions traced in it.
struct Host {
  struct SpareBlocks {
    ~SpareBlocks() { free_spare_blocks(); }
  };

  explicit Host(int threads);
  ~Host();

  SpareBlocks spare_blocks;  // First, so that it goes after the variables.
  ThreadPool pool;
  Resources resources;
  const std::shared_ptr<FunctionRunner> functions;
  /// Null unless it is that of an eager context with a device.
  std::shared_ptr<DeviceContext> device;
};

/// What all the plans and runs of one session share.
struct Engine {
  enum class Use : uint8_t {
    session,
    /// For a dataset's functions, and for eager ones with no device to use.
    host_only,
    // The results of these two stay on the device.
    eager_function,
    /// Every set of shapes is specialised, and a run does not wait for the device unless it has to.
    eager_op,
  };

  Engine(const Graph& graph, const SessionOptions& options);
  Engine(const Graph& graph, std::shared_ptr<Host> shared, Use use);

  bool is_eager() const { return use == Use::eager_function || use == Use::eager_op; }

  /// The plan of a function that calls itself.
  Plan& plan_of(const FunctionName& function);

  /// These throw `FailedPrecondition`.
  void check_graph_exists() const;
  void check_can_run() const;

  const Graph& graph;
  const Use use = Use::session;
  const SessionOptions options;
  const std::shared_ptr<Host> host;
  ThreadPool& pool = host->pool;
  Resources& resources = host->resources;
  /// Null if it has only the CPU.
  const std::shared_ptr<DeviceContext> device;
  WeightCache weights;
  Lender<ScratchBuffer> arenas;
  std::atomic<bool> is_closed = false;
  /// Runs that wait for a queue do not count.
  std::atomic<int> working_runs = 0;

 private:
  const detail::Lifetime::Token graph_lifetime_ = graph.lifetime();
  std::mutex mutex_;
  std::vector<std::pair<AttrValue, std::shared_ptr<Plan>>> function_plans_;
};

/// One call of `Session::run`.
struct Run {
  Engine& engine;
  ScratchBuffer& arena;
  Resources::Deadline deadline;
  Profiler* profiler = nullptr;
  /// Null unless a kernel has called the function that this is a run of.
  const Caller* caller = nullptr;

  /// The pool for the next step. Once there is a run for each thread, workers would only take CPUs from the runs.
  ThreadPool& pool_for_step() const {
    const bool works_alone =
        (caller && caller->works_alone) || engine.working_runs.load(std::memory_order_relaxed) >= engine.pool.threads();
    return works_alone ? ThreadPool::serial() : engine.pool;
  }
  /// Throws if the session was closed or the time is up.
  void check_still_wanted() const;
};

}  // namespace runnel
