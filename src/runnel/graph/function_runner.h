#pragma once

// How a kernel, such as a dataset's, calls a graph's functions. The runtime implements it.

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "runnel/base/crew.h"
#include "runnel/base/thread_pool.h"
#include "runnel/graph/graph.h"
#include "runnel/graph/resources.h"

namespace runnel {

/// Whether the op has an attribute that names a function.
bool takes_functions(const Op& op);

/// Whether a call may change state, wait, or give other results than an equal call would, so that it matters when it
/// happens. Looking in a table does not count, nor without `counts_reads` does reading a variable.
bool has_effects(const Graph& library, const FunctionName& function, bool counts_reads = false);

/// A graph's functions, apart from the graph. A plan gives them to each kernel that `takes_functions`.
struct FunctionLibrary final : Object {
  static constexpr const char* attr_name = "_library";

  /// A variant, for that attribute.
  static Tensor copy_of(const Graph& graph);
  /// Throws `Unimplemented` outside a plan.
  static std::shared_ptr<const Graph> in(const Attrs& attrs);

  std::string kind() const override { return "function library"; }

  Graph graph;
};

/// On whose behalf a function runs.
struct Caller {
  /// Throws `Cancelled` or `DeadlineExceeded`. Whoever sets a flag then calls `Resources::notify`.
  void check_still_wanted() const {
    if (deadline || is_closed->load(std::memory_order_relaxed) ||
        (is_abandoned && is_abandoned->load(std::memory_order_relaxed))) {
      check_closely();
    }
  }
  void check_closely() const;

  const std::atomic<bool>* is_closed = nullptr;
  const std::atomic<bool>* is_abandoned = nullptr;
  Resources::Deadline deadline;
  /// It runs beside other work, and leaves the thread pool to that.
  bool works_alone = false;
};

/// A function's plan, with state of its own for the ops in it. Many threads may call it at a time.
class PreparedFunction {
 public:
  virtual ~PreparedFunction() = default;
  /// Replaces the arguments in `values` with the results. None of either is borrowed.
  virtual void call(std::vector<Tensor>& values, const Caller& caller) = 0;
};

/// A session or an eager environment, as its kernels see it. It may outlive that, but is then closed, and only
/// `is_closed` may be used.
class FunctionRunner : public Object {
 public:
  static constexpr const char* resource_kind = "function runner";
  static std::shared_ptr<FunctionRunner> of(Resources& resources);

  FunctionRunner(Resources& resources, ThreadPool& pool) : resources(resources), pool(pool) {}

  std::string kind() const override { return resource_kind; }
  virtual std::shared_ptr<PreparedFunction> prepare(std::shared_ptr<const Graph> library,
                                                    const FunctionName& function) = 0;
  /// Stands for the run that this thread is in.
  Caller current_caller() const;
  void close();

  Resources& resources;
  ThreadPool& pool;
  Crew crew;
  std::atomic<bool> is_closed = false;
};

}  // namespace runnel
