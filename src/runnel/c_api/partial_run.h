#pragma once

#include <map>
#include <set>

#include "runnel/runtime/session.h"

namespace runnel {

/// One run of a graph, made in several calls. Each runs only what its own fetches and targets still need, and the
/// values that later calls will read are kept. One thread may use it at a time.
class PartialRun {
 public:
  /// Takes all that the calls will feed, fetch and run. Throws `Unimplemented` if that needs a `Switch` or an `Enter`.
  PartialRun(std::span<const Endpoint> feeds, std::span<const Endpoint> fetches, std::span<const Node* const> targets);

  std::vector<Tensor> run(Session& session, std::span<const Feed> feeds, std::span<const Endpoint> fetches,
                          std::span<const Node* const> targets, const RunOptions& options);
  bool is_finished() const { return feeds_.empty() && fetches_.empty() && targets_.empty(); }

 private:
  using Nodes = std::set<const Node*>;

  /// What must run, given the values that are here and those that are still to be fed.
  Nodes nodes_behind(std::span<const Endpoint> fetches, std::span<const Node* const> targets) const;
  void check_can_run(const Nodes& nodes, std::span<const Endpoint> fetches) const;
  /// The outputs of `nodes` that a later call will read.
  std::set<Endpoint> wanted_later(const Nodes& nodes) const;

  // These three hold what has not been given or asked for yet.
  std::set<Endpoint> feeds_;
  std::set<Endpoint> fetches_;
  Nodes targets_;
  std::map<Endpoint, Tensor> values_;
  Nodes waiting_;  // Those that have not run.
};

}  // namespace runnel
