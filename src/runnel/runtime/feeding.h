#pragma once

// What whole and partial runs both do with their arguments and results.

#include <chrono>
#include <span>
#include <vector>

#include "runnel/compiler/program.h"
#include "runnel/graph/run_state.h"
#include "runnel/runtime/session.h"

namespace runnel {

/// What may be fed to a tensor.
TensorSpec feed_spec(Endpoint target, const SessionOptions& options);
/// The value, or the one that a handle from `GetSessionHandleV2` stands for. Throws `InvalidArgument` unless it fits.
const Tensor& checked_feed(const Feed& feed, const TensorSpec& spec);

/// Copies a result if anything else can see it. Throws `InvalidArgument` if it is dead.
void make_fit_to_return(Tensor& result, Endpoint fetch);

Resources::Deadline deadline_after(std::chrono::milliseconds timeout);

/// For each of a program's feeds, the inputs of impure ops that its strings reach by way of ops that only move strings
/// or build paths of them. Text that a model merely reads thus never allows it a file.
class PathRoutes {
 public:
  /// The program must outlive it.
  PathRoutes(const Program& program, std::span<const ValueId> feeds);

  /// Lets the ops that a feed reaches use its strings as paths. `value` must last as long as the run.
  void grant(size_t feed, const Tensor& value, RunState& run) const;

 private:
  std::vector<std::vector<FedPaths>> reached_;  // By feed, and with no paths yet.
};

}  // namespace runnel
