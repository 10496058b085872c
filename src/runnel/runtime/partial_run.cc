// A partial run is one run of a plan that can block. Each feed is a Recv that waits for the caller, and each fetch is a
// Send. Between calls the executor simply stays suspended, so branches, loops and refs behave as in any other run.

#include "runnel/runtime/partial_run.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "runnel/base/denormals.h"
#include "runnel/runtime/executor.h"
#include "runnel/runtime/feeding.h"

namespace runnel {
namespace {

constexpr size_t max_plans = 16;

/// The attributes of the ops that exchange a tensor with the caller.
Attrs address(std::string_view role, size_t index) {
  return {{"tensor_name", fmt::format("{} {}", role, index)},
          {"send_device", "partial run"},
          {"send_device_incarnation", 0},
          {"recv_device", "partial run"}};
}

std::string key(std::string_view role, size_t index) { return Mailbox::key_of(address(role, index)); }

bool is_enter(const Node& node) { return node.op->name() == "Enter" || node.op->name() == "RefEnter"; }

/// Finds what some values and nodes depend on, as far back as the feeds.
class Ancestry {
 public:
  explicit Ancestry(std::span<const Endpoint> feeds) : feeds_(feeds.begin(), feeds.end()) {}

  void add(Endpoint value) {
    if (feeds_.contains(value)) {
      needed_feeds.insert(value);
    } else {
      add(value.node);
    }
  }
  void add(const Node* node) {
    if (node->op->name().starts_with("Placeholder") && feeds_.contains({node, 0})) {
      needed_feeds.insert({node, 0});
    } else if (nodes.emplace(node->id, node).second) {
      pending_.push_back(node);
    }
  }
  /// A loop starts only once all its inputs are there, so each `Enter` brings in those of `enters` with its frame.
  void follow(const std::multimap<std::string, const Node*>& enters = {}) {
    std::set<std::string> frames;
    while (!pending_.empty()) {
      const Node& node = *pending_.back();
      pending_.pop_back();
      for (const Endpoint input : node.inputs) add(input);
      for (const Node* input : node.control_inputs) add(input);
      if (!is_enter(node) || !frames.insert(node.attrs.get<std::string>("frame_name")).second) continue;
      const auto [first, last] = enters.equal_range(node.attrs.get<std::string>("frame_name"));
      for (auto enter = first; enter != last; ++enter) add(enter->second);
    }
  }

  std::map<int, const Node*> nodes;  // By id.
  std::set<Endpoint> needed_feeds;

 private:
  std::set<Endpoint> feeds_;
  std::vector<const Node*> pending_;
};

/// A copy of a subgraph's nodes that has no feeds and no fetches, but a `Recv` or a `Send` for each.
class Rewired {
 public:
  explicit Rewired(const Subgraph& asked) {
    Ancestry all(asked.feeds);
    for (const Endpoint fetch : asked.fetches) all.add(fetch);
    for (const Node* target : asked.targets) all.add(target);
    all.follow();
    for (size_t i = 0; i < asked.feeds.size(); ++i) add_feed(asked.feeds[i], i);
    copy_nodes(all.nodes);
    for (size_t i = 0; i < asked.fetches.size(); ++i) {
      report_end(add("Send", {copy_of(asked.fetches[i])}, {}, address("fetch", i)), "end of fetch", i);
    }
    for (size_t i = 0; i < asked.targets.size(); ++i) report_end(*copy_of(asked.targets[i]), "end of target", i);
  }

  /// The value that each feed has in a program that was made from `subgraph`, or `no_value` if nothing reads it.
  std::vector<ValueId> feed_values(const Program& program, size_t count) const {
    std::map<std::string_view, ValueId> received;
    for (const Instruction& instruction : program.main.instructions) {
      if (instruction.op && instruction.source->name() == "Recv") received[instruction.name] = instruction.outputs[0];
    }
    std::vector<ValueId> values;
    for (size_t i = 0; i < count; ++i) values.push_back(received.try_emplace(nodes_[i].name, no_value).first->second);
    return values;
  }

  Subgraph subgraph;
  std::multimap<std::string, const Node*> enters;  // The originals, by the names of their frames.

 private:
  Node& append(Node node) {
    node.id = static_cast<int>(nodes_.size());
    return nodes_.emplace_back(std::move(node));
  }

  const Node& add(std::string_view op_name, std::vector<Endpoint> inputs, std::vector<const Node*> after, Attrs attrs) {
    const Op& op = op_named(op_name);
    std::vector<ArgType> types;
    for (const Endpoint input : inputs) types.push_back({input.info().dtype});
    attrs = resolve_attrs(op.signature, types, std::move(attrs));
    std::vector<ValueInfo> outputs = unknown_values(expand_args(op.signature.outputs, attrs));
    // No node of a graph can have a name with a colon.
    Node& node =
        append({{fmt::format("partial_run:{}", nodes_.size()), &op, std::move(inputs), std::move(after), attrs}});
    node.outputs = std::move(outputs);
    return node;
  }

  void add_feed(Endpoint target, size_t index) {
    Attrs attrs = address("feed", index);
    attrs.set("tensor_type", target.info().dtype);
    fed_[target] = &add("Recv", {}, {}, std::move(attrs));
  }

  void copy_nodes(const std::map<int, const Node*>& originals) {
    for (const auto& [id, original] : originals) {
      copies_[original] = &append(*original);
      if (is_enter(*original)) enters.emplace(original->attrs.get<std::string>("frame_name"), original);
    }
    for (const auto& [original, copy] : copies_) {
      for (Endpoint& input : copy->inputs) input = copy_of(input);
      for (const Node*& input : copy->control_inputs) input = copy_of(input);
    }
  }

  Endpoint copy_of(Endpoint value) const {
    const auto fed = fed_.find(value);
    return fed != fed_.end() ? Endpoint{fed->second, 0} : Endpoint{copies_.at(value.node), value.index};
  }
  /// Only a placeholder that is fed has no copy.
  const Node* copy_of(const Node* node) const { return copies_.contains(node) ? copies_.at(node) : fed_.at({node, 0}); }

  /// Sends word once `node` has run, or has turned out to be dead.
  void report_end(const Node& node, std::string_view role, size_t index) {
    const Node& trigger = add("ControlTrigger", {}, {&node}, {});
    const Node& word = add("Const", {}, {&trigger}, {{"dtype", DType::boolean}, {"value", scalar(true)}});
    subgraph.targets.push_back(&add("Send", {{&word, 0}}, {}, address(role, index)));
  }

  std::deque<Node> nodes_;  // The feeds' come first.
  std::map<Endpoint, const Node*> fed_;
  std::map<const Node*, Node*> copies_;
};

/// The feeds, the fetches or the targets of a partial run that have not been used yet, each with its place in the list.
template <class T>
class Unused {
 public:
  explicit Unused(const std::vector<T>& declared) {
    for (size_t i = 0; i < declared.size(); ++i) places_.emplace(declared[i], i);
  }

  bool empty() const { return places_.empty(); }
  bool contains(const T& item) const { return places_.contains(item); }
  size_t use(const T& item, std::string_view name) {
    const auto place = places_.extract(item);
    if (!place) throw InvalidArgument("'{}' was not declared for this partial run, or has been used already", name);
    return place.mapped();
  }

 private:
  std::map<T, size_t> places_;
};

}  // namespace

class PartialPlan {
 public:
  PartialPlan(const Subgraph& subgraph, Engine& engine)
      : asked(subgraph),
        rewired(asked),
        plan(rewired.subgraph, engine),
        path_routes(plan.program(), rewired.feed_values(plan.program(), asked.feeds.size())) {}

  const Subgraph asked;
  const Rewired rewired;
  Plan plan;
  const PathRoutes path_routes;
};

struct PartialRun::State {
  struct Remaining {
    bool empty() const { return feeds.empty() && fetches.empty() && targets.empty(); }

    Unused<Endpoint> feeds;
    Unused<Endpoint> fetches;
    Unused<const Node*> targets;
  };
  /// One call's feeds, fetches and targets, by their places in the plan's lists.
  struct Call {
    std::vector<size_t> feeds;
    std::vector<Tensor> values;  // One for each feed.
    std::map<Endpoint, size_t> fetches;
    std::vector<size_t> targets;
  };

  State(std::shared_ptr<PartialPlan> partial_plan, std::shared_ptr<Engine> shared_engine)
      : engine(std::move(shared_engine)),
        plan(std::move(partial_plan)),
        remaining{Unused(plan->asked.feeds), Unused(plan->asked.fetches), Unused(plan->asked.targets)},
        arena(engine->arenas.borrow()),
        run{*engine, *arena},
        executor(std::make_unique<Executor>(plan->plan, run)) {}

  /// Throws, and changes nothing, if the call is a wrong one.
  Call accept(std::span<const Feed> feeds, std::span<const Endpoint> fetches, std::span<const Node* const> targets) {
    Remaining rest = remaining;
    Call call;
    Ancestry needs(plan->asked.feeds);
    for (const Feed& feed : feeds) {
      call.feeds.push_back(rest.feeds.use(feed.target, name_of(feed.target)));
      call.values.push_back(checked_feed(feed, feed_spec(feed.target, run.engine.options)));
    }
    for (const Endpoint fetch : fetches) {
      if (!call.fetches.contains(fetch)) call.fetches[fetch] = rest.fetches.use(fetch, name_of(fetch));
      needs.add(fetch);
    }
    for (const Node* target : targets) {
      call.targets.push_back(rest.targets.use(target, target ? target->name : ""));
      needs.add(target);
    }
    needs.follow(plan->rewired.enters);
    for (const Endpoint feed : needs.needed_feeds) {
      if (rest.feeds.contains(feed)) throw InvalidArgument("this call needs '{}', which has not been fed yet", feed);
    }
    remaining = std::move(rest);
    return call;
  }

  static std::string name_of(Endpoint value) { return value.node ? to_string(value) : ""; }

  void give(size_t place, const Tensor& value) {
    Tensor kept = value.copy();
    if (kept.dtype() == DType::string) plan->path_routes.grant(place, fed_strings.emplace_back(kept), state);
    state.mailbox.put(key("feed", place), std::move(kept));
  }

  /// Runs until word has come under each of the keys.
  void await(std::vector<std::string> keys) {
    const Resources& resources = run.engine.resources;
    while (true) {
      const uint64_t epoch = resources.epoch();
      if (executor && executor->advance()) {
        executor->take_results();
        executor.reset();
      }
      std::erase_if(keys, [&](const std::string& awaited) { return state.mailbox.take(awaited).valid(); });
      if (keys.empty() || !executor) return;
      run.check_still_wanted();
      resources.wait(epoch, run.deadline);
    }
  }

  std::vector<Tensor> serve(const Call& call, std::span<const Endpoint> fetches) {
    const FlushDenormals flush;
    const RunState::Current current(state);
    for (size_t i = 0; i < call.feeds.size(); ++i) give(call.feeds[i], call.values[i]);
    std::vector<std::string> ends;
    for (const auto& [fetch, place] : call.fetches) ends.push_back(key("end of fetch", place));
    for (const size_t place : call.targets) ends.push_back(key("end of target", place));
    await(std::move(ends));

    std::map<Endpoint, Tensor> values;
    for (const auto& [fetch, place] : call.fetches) values[fetch] = state.mailbox.take(key("fetch", place));
    std::vector<Tensor> results;
    for (const Endpoint fetch : fetches) results.push_back(values.at(fetch));
    values.clear();
    for (size_t i = 0; i < results.size(); ++i) make_fit_to_return(results[i], fetches[i]);
    return results;
  }

  std::mutex mutex;
  const std::shared_ptr<Engine> engine;  // All that follows refers to it.
  const std::shared_ptr<PartialPlan> plan;
  Remaining remaining;
  bool has_failed = false;
  std::vector<Tensor> fed_strings;
  RunState state;
  const Lender<ScratchBuffer>::Loan arena;
  Run run;
  std::unique_ptr<Executor> executor;  // Null once nothing is left to run.
};

PartialRun::PartialRun(std::unique_ptr<State> state) : state_(std::move(state)) {}
PartialRun::PartialRun(PartialRun&& other) noexcept = default;
PartialRun& PartialRun::operator=(PartialRun&& other) noexcept = default;
PartialRun::~PartialRun() = default;

std::vector<Tensor> PartialRun::run(std::span<const Feed> feeds, std::span<const Endpoint> fetches,
                                    std::span<const Node* const> targets, const RunOptions& options) {
  if (!state_) throw FailedPrecondition("this partial run has been moved to another");
  const std::scoped_lock lock(state_->mutex);
  state_->engine->check_can_run();
  if (state_->has_failed) throw FailedPrecondition("an earlier call of this partial run failed. Start another.");
  const State::Call call = state_->accept(feeds, fetches, targets);
  state_->run.deadline = state_->state.deadline = deadline_after(options.timeout);
  try {
    return state_->serve(call, fetches);
  } catch (...) {
    state_->has_failed = true;
    state_->executor.reset();
    rethrow_with_context("");
  }
}

bool PartialRun::is_finished() const {
  if (!state_) return true;
  const std::scoped_lock lock(state_->mutex);
  return state_->has_failed || state_->remaining.empty();
}

PartialRun PartialPlans::start(const Subgraph& subgraph, const std::shared_ptr<Engine>& engine) {
  const std::scoped_lock lock(mutex_);
  auto found = std::ranges::find_if(plans_, [&](const std::shared_ptr<PartialPlan>& plan) {
    const Subgraph& asked = plan->asked;
    return asked.feeds == subgraph.feeds && asked.fetches == subgraph.fetches && asked.targets == subgraph.targets;
  });
  if (found == plans_.end()) {
    lower(subgraph, engine->graph);  // It refuses what a whole run would, and in the caller's own terms.
    found = plans_.insert(plans_.begin(), std::make_shared<PartialPlan>(subgraph, *engine));
    if (plans_.size() > max_plans) plans_.pop_back();
  }
  return PartialRun(std::make_unique<PartialRun::State>(*found, engine));
}

}  // namespace runnel
