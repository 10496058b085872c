#include "runnel/runtime/feeding.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "runnel/base/time_limit.h"
#include "runnel/ops/containers/handle_store.h"

namespace runnel {
namespace {

using Kind = Instruction::Kind;

bool builds_or_moves_paths(const Op& op) {
  constexpr std::array<std::string_view, 11> names{
      "StringJoin", "Add",   "ShardedFilename", "ShardedFilespec", "Select", "SelectV2",
      "Unpack",     "Split", "SplitV",          "Concat",          "AddV2"};
  return op.spec.traits.views_input || op.spec.traits.rearranges || op.name().starts_with("TensorList") ||
         std::ranges::find(names, op.name()) != names.end();
}

/// The ways in which a string can get from one value of a program to another.
class StringFlow {
 public:
  explicit StringFlow(const Program& program) : program_(program) {
    for_each_instruction(program.main, [&](const Instruction& instruction) { add(instruction); });
  }

  std::vector<FedPaths> inputs_reached_from(ValueId source) const {
    std::vector<FedPaths> reached;
    std::unordered_set<ValueId> seen{source};
    for (std::vector<ValueId> pending{source}; !pending.empty();) {
      const auto found = uses_.find(pending.back());
      pending.pop_back();
      if (found == uses_.end()) continue;
      const Uses& uses = found->second;
      reached.insert(reached.end(), uses.inputs.begin(), uses.inputs.end());
      std::ranges::copy_if(uses.next, std::back_inserter(pending), [&](ValueId id) { return seen.insert(id).second; });
    }
    return reached;
  }

 private:
  struct Uses {
    std::vector<ValueId> next;
    std::vector<FedPaths> inputs;
  };
  using Values = std::span<const ValueId>;

  bool holds_strings(ValueId id) const {
    return (DType::string | DType::variant).contains(program_.values[id].type.dtype);
  }

  void link_pairs(Values from, Values to) {
    for (size_t i = 0; i < std::min(from.size(), to.size()); ++i) {
      if (from[i] != no_value) uses_[from[i]].next.push_back(to[i]);
    }
  }

  void link_all(Values from, Values to) {
    for (const ValueId id : from) uses_[id].next.insert(uses_[id].next.end(), to.begin(), to.end());
  }

  void add_op(const Instruction& op) {
    // What a TensorArray holds goes with its flow, which is a number.
    const bool carries = op.source->name().starts_with("TensorArray") ||
                         (!op.outputs.empty() && holds_strings(op.outputs[0]) && builds_or_moves_paths(*op.source));
    if (carries) return link_all(op.inputs, op.outputs);
    for (int i = 0; i < std::ssize(op.inputs) && !op.is_pure(); ++i) {
      if (holds_strings(op.inputs[i])) uses_[op.inputs[i]].inputs.push_back({op.name, i});
    }
  }

  void add_loop(const Instruction& loop) {
    const Values results = loop.regions[Instruction::body].results;
    link_pairs(loop.inputs, loop.parameters);
    link_pairs(results, loop.parameters);
    link_pairs(loop.has_test() ? loop.parameters : results.subspan(loop.parameters.size()), loop.outputs);
  }

  void add(const Instruction& instruction) {
    const Values inputs = instruction.inputs;
    const Values outputs = instruction.outputs;
    switch (instruction.kind) {
      case Kind::op:
        return add_op(instruction);
      case Kind::forward:
        return link_pairs(inputs, outputs);
      case Kind::split:
        return link_all(inputs.first(1), outputs);
      case Kind::merge:
        return link_all(inputs, outputs.first(1));
      case Kind::loop:
        return add_loop(instruction);
      case Kind::branch:
        for (const Region& region : instruction.regions) link_pairs(region.results, outputs);
        return link_pairs(inputs.subspan(1), instruction.parameters);
      default:
        return;
    }
  }

  const Program& program_;
  std::unordered_map<ValueId, Uses> uses_;
};

const Tensor& kept_or_itself(const Tensor& value) {
  if (value.dtype() != DType::resource || value.size() != 1) return value;
  const auto* kept = dynamic_cast<const KeptTensor*>(value.item<Resource>().object.get());
  return kept ? kept->value : value;
}

}  // namespace

TensorSpec feed_spec(Endpoint target, const SessionOptions& options) {
  const bool is_declared = options.check_feed_shapes && target.node->op->name().starts_with("Placeholder");
  return {target.info().dtype, is_declared ? target.node->attrs.get<Shape>("shape") : Shape::unknown_rank()};
}

const Tensor& checked_feed(const Feed& feed, const TensorSpec& spec) {
  const Tensor& value = feed.value.dtype() == spec.dtype ? feed.value : kept_or_itself(feed.value);
  if (value.dtype() != spec.dtype) {
    throw InvalidArgument("'{}' takes {}, but it was fed {}", feed.target, spec.dtype, value);
  }
  if (!spec.shape.compatible_with(value.shape())) {
    throw InvalidArgument("'{}' takes shape {}, but it was fed shape {}", feed.target, spec.shape, value.shape());
  }
  return value;
}

void make_fit_to_return(Tensor& result, Endpoint fetch) {
  if (!result.valid()) throw InvalidArgument("'{}' has no value: it is on a branch that was not taken", fetch);
  if (!result.is_unique()) result = result.copy();
}

Resources::Deadline deadline_after(std::chrono::milliseconds timeout) {
  if (!is_time_limit(timeout)) return std::nullopt;
  return std::chrono::steady_clock::now() + timeout;
}

PathRoutes::PathRoutes(const Program& program, std::span<const ValueId> feeds) : reached_(feeds.size()) {
  const auto is_text = [&](ValueId id) { return id != no_value && program.values[id].type.dtype == DType::string; };
  if (std::ranges::none_of(feeds, is_text)) return;
  const StringFlow flow(program);
  for (size_t i = 0; i < feeds.size(); ++i) {
    if (is_text(feeds[i])) reached_[i] = flow.inputs_reached_from(feeds[i]);
  }
}

void PathRoutes::grant(size_t feed, const Tensor& value, RunState& run) const {
  for (const FedPaths& use : reached_[feed]) {
    run.fed_paths.push_back({use.node_name, use.input, value.values<std::string>()});
  }
}

}  // namespace runnel
