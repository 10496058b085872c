#include "runnel/c_api/partial_run.h"

#include <algorithm>

namespace runnel {
namespace {

/// Whether running it again could change state, or give another result. An op that only names a variable cannot.
bool depends_on_when_it_runs(const Node& node) {
  const auto is_ref = [](const Endpoint& input) { return input.info().is_ref; };
  return !node.inputs.empty() && (node.op->signature.is_stateful || std::ranges::any_of(node.inputs, is_ref));
}

template <class T>
void cross_off(std::set<T>& declared, const T& item, std::string_view name) {
  if (declared.erase(item) == 0) {
    throw InvalidArgument("'{}' was not declared for this partial run, or has been used already", name);
  }
}

}  // namespace

PartialRun::PartialRun(std::span<const Endpoint> feeds, std::span<const Endpoint> fetches,
                       std::span<const Node* const> targets)
    : feeds_(feeds.begin(), feeds.end()),
      fetches_(fetches.begin(), fetches.end()),
      targets_(targets.begin(), targets.end()),
      waiting_(nodes_behind(fetches, targets)) {
  for (const Node* node : waiting_) {
    // A value that is dead, or inside a loop, cannot be carried from one call to the next.
    if (node->op->name().ends_with("Switch") || node->op->name().ends_with("Enter")) {
      throw Unimplemented("a partial run cannot include {}. Use If or While.", describe_node(node->name, *node->op));
    }
  }
}

PartialRun::Nodes PartialRun::nodes_behind(std::span<const Endpoint> fetches,
                                           std::span<const Node* const> targets) const {
  std::vector<const Node*> stack(targets.begin(), targets.end());
  const auto need = [&](const Endpoint& value) {
    if (!values_.contains(value) && !feeds_.contains(value)) stack.push_back(value.node);
  };
  std::ranges::for_each(fetches, need);
  Nodes nodes;
  while (!stack.empty()) {
    const Node* node = stack.back();
    stack.pop_back();
    if (!nodes.insert(node).second) continue;
    std::ranges::for_each(node->inputs, need);
    stack.insert(stack.end(), node->control_inputs.begin(), node->control_inputs.end());
  }
  return nodes;
}

void PartialRun::check_can_run(const Nodes& nodes, std::span<const Endpoint> fetches) const {
  const auto check_is_fed = [&](const Endpoint& value) {
    if (feeds_.contains(value)) throw InvalidArgument("this call needs '{}', which has not been fed yet", value);
  };
  std::ranges::for_each(fetches, check_is_fed);
  for (const Node* node : nodes) {
    std::ranges::for_each(node->inputs, check_is_fed);
    if (!waiting_.contains(node) && depends_on_when_it_runs(*node)) {
      throw Unimplemented("{} ran in an earlier call, and a control or ref edge would run it again. Join the calls.",
                          describe_node(node->name, *node->op));
    }
  }
}

std::set<Endpoint> PartialRun::wanted_later(const Nodes& nodes) const {
  std::set<Endpoint> wanted = fetches_;
  for (const Node* node : waiting_) {
    if (!nodes.contains(node)) wanted.insert(node->inputs.begin(), node->inputs.end());
  }
  // A ref is read when its consumer runs.
  std::erase_if(wanted, [&](const Endpoint& value) {
    return !nodes.contains(value.node) || value.info().is_ref || values_.contains(value) || feeds_.contains(value);
  });
  return wanted;
}

std::vector<Tensor> PartialRun::run(Session& session, std::span<const Feed> feeds, std::span<const Endpoint> fetches,
                                    std::span<const Node* const> targets, const RunOptions& options) {
  // A call that fails leaves the run as it was, so that it can be made again.
  PartialRun next = *this;
  for (const Feed& feed : feeds) {
    cross_off(next.feeds_, feed.target, to_string(feed.target));
    next.values_[feed.target] = feed.value.copy();
  }
  for (const Endpoint& fetch : std::set(fetches.begin(), fetches.end()))
    cross_off(next.fetches_, fetch, to_string(fetch));
  std::vector<const Node*> new_targets;
  for (const Node* target : targets) {
    cross_off(next.targets_, target, target->name);
    if (waiting_.contains(target)) new_targets.push_back(target);
  }
  const Nodes nodes = next.nodes_behind(fetches, new_targets);
  next.check_can_run(nodes, fetches);

  std::vector<Feed> known;
  for (const auto& [endpoint, value] : next.values_) known.emplace_back(endpoint, value);
  std::vector<Endpoint> wanted(fetches.begin(), fetches.end());
  std::ranges::copy(next.wanted_later(nodes), std::back_inserter(wanted));
  std::vector<Tensor> results = session.run(known, wanted, new_targets, options);
  for (size_t i = fetches.size(); i < wanted.size(); ++i) next.values_[wanted[i]] = std::move(results[i]);
  results.resize(fetches.size());
  for (const Node* node : nodes) next.waiting_.erase(node);
  *this = std::move(next);
  return results;
}

}  // namespace runnel
