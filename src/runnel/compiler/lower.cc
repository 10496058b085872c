#include <algorithm>
#include <deque>
#include <map>
#include <memory_resource>
#include <unordered_map>

#include "runnel/autodiff/symbolic_gradient.h"
#include "runnel/compiler/counter_step.h"
#include "runnel/compiler/passes.h"
#include "runnel/compiler/program_size.h"
#include "runnel/compiler/role.h"
#include "runnel/graph/device_spec.h"
#include "runnel/graph/extension.h"
#include "runnel/graph/function_runner.h"

namespace runnel {
namespace {

using Kind = Instruction::Kind;
using Extensions = std::map<const Node*, const Node*>;

bool is_placeholder(const Node& node) { return node.op->name() == "Placeholder" || node.op->name() == "PlaceholderV2"; }

/// What all the graphs that go into one program share.
struct Lowering {
  Program program;
  const Graph* library;
  std::vector<FunctionName> active_functions;
  InlinedSizes inlined_sizes;
  /// A copy of the library for kernels, made on first need.
  Tensor functions;
  /// Whether the node that is being lowered asks for the CPU. The nodes of its functions do too, unless they say.
  bool asks_for_cpu = false;
};

/// Lowers one graph, or one use of a function's body, into a region.
class GraphLowering {
 public:
  /// Everything in the graph waits for `gate`, if there is one.
  GraphLowering(Lowering& shared, const Subgraph& subgraph, Region& region, int depth, ValueId gate = no_value)
      : shared_(shared), program_(shared.program), subgraph_(subgraph), gate_(gate) {
    open_frame(nullptr, depth).region = &region;
  }

  struct Lowered {
    std::vector<ValueId> results;
    std::vector<ValueId> targets;
  };

  Lowered run(std::span<const ValueId> arguments) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (!fed_.emplace(subgraph_.feeds[i], arguments[i]).second) {
        throw InvalidArgument("'{}' is fed more than once", subgraph_.feeds[i]);
      }
    }
    const std::vector<const Node*> reached = reached_nodes();
    // Instructions are large, and slow to move. An inlined call adds to a region that has some already.
    if (root().region->instructions.empty()) root().region->instructions.reserve(reached.size());
    const Extensions extensions = extensions_among(reached);
    for (const Node* node : reached) lower_once(*node, extensions);
    Lowered lowered;
    for (const Endpoint fetch : subgraph_.fetches) lowered.results.push_back(fetch_value(fetch));
    for (const Node* target : subgraph_.targets) add_target(*target, lowered.targets);
    close_frames();
    return lowered;
  }

 private:
  /// The graph's top level, or a loop that is spelled with `Enter` and `Exit`.
  struct Frame {
    Frame* parent = nullptr;
    int depth = 0;
    Region* region = nullptr;
    Instruction loop;
    std::vector<ValueId> exits;
    std::map<std::string, Frame*> children;
  };
  struct NodeValues {
    std::vector<ValueId> outputs;
    ValueId token = no_value;
    Frame* frame = nullptr;  // Of the node's consumers.
  };

  Frame& root() { return frames_.front(); }

  Frame& open_frame(Frame* parent, int depth) {
    if (depth > max_nesting) throw ResourceExhausted("calls, loops and branches nest more than {} deep", max_nesting);
    return frames_.emplace_back(Frame{.parent = parent, .depth = depth});
  }

  bool is_fed_placeholder(const Node& node) const { return is_placeholder(node) && fed_.contains({&node, 0}); }

  std::vector<const Node*> reached_nodes() {
    std::vector<const Node*> reached;
    const auto reach = [&](const Node* node) {
      if (!is_fed_placeholder(*node) && nodes_.try_emplace(node).second) reached.push_back(node);
    };
    const auto reach_value = [&](Endpoint value) {
      if (!value.node) throw InvalidArgument("a Merge has an input that was never connected");
      if (!fed_.contains(value)) reach(value.node);
    };
    std::ranges::for_each(subgraph_.fetches, reach_value);
    std::ranges::for_each(subgraph_.targets, reach);
    for (size_t visited = 0; visited < reached.size();) {
      const Node& node = *reached[visited++];
      std::ranges::for_each(node.inputs, reach_value);
      std::ranges::for_each(node.control_inputs, reach);
      if (const Node* extended = extended_by(node)) reach(extended);
    }
    std::ranges::sort(reached, {}, &Node::id);
    return reached;
  }

  ValueId value_of(Endpoint endpoint) {
    if (const auto fed = fed_.find(endpoint); fed != fed_.end()) return fed->second;
    NodeValues& values = nodes_.at(endpoint.node);
    // Only a NextIteration is used before it is lowered.
    if (values.outputs.empty()) values.outputs = {add_value(endpoint.info(), /*may_be_dead=*/true)};
    return values.outputs[endpoint.index];
  }

  ValueId token_of(const Node& node) {
    return is_fed_placeholder(node) ? value_of({&node, 0}) : nodes_.at(&node).token;
  }

  /// Null for the edge that closes a loop.
  Frame* frame_of(Endpoint endpoint) { return fed_.contains(endpoint) ? &root() : nodes_.at(endpoint.node).frame; }

  Frame& frame_of_inputs(const Node& node) {
    Frame* frame = nullptr;
    const auto require = [&](Frame* other, const Node& input) {
      if (frame && other && other != frame) {
        throw InvalidArgument("'{}' is in a different loop frame from the other inputs. Pass it through an Enter.",
                              input.name);
      }
      if (other) frame = other;
    };
    for (const Endpoint input : node.inputs) require(frame_of(input), *input.node);
    for (const Node* input : node.control_inputs) {
      require(is_fed_placeholder(*input) ? &root() : nodes_.at(input).frame, *input);
    }
    return frame ? *frame : root();
  }

  ValueId add_value(ArgType type, bool may_be_dead) {
    return program_.add_value({.type = type, .may_be_dead = may_be_dead});
  }
  ValueId add_value(const ValueInfo& info, bool may_be_dead) {
    return add_value(ArgType{info.dtype, info.is_ref}, may_be_dead);
  }
  ValueId add_token(bool may_be_dead) { return add_value(ArgType{DType::boolean}, may_be_dead); }
  bool may_be_dead(ValueId id) const { return id != no_value && program_.values[id].may_be_dead; }
  bool any_may_be_dead(std::span<const ValueId> ids) const {
    return std::ranges::any_of(ids, [&](ValueId id) { return may_be_dead(id); });
  }

  Instruction start(Kind kind, const Node& node, std::vector<ValueId> inputs, std::vector<ValueId> after) const {
    return {.kind = kind,
            .name = subgraph_.prefix + original_form(node).name,
            .source = node.op,
            .inputs = std::move(inputs),
            .after = std::move(after),
            .asks_for_cpu = shared_.asks_for_cpu,
            .max_parallel_passes = node.attrs.get_or<int64_t>("parallel_iterations", 1)};
  }

  /// Gives the instruction outputs of these types and a token, and adds it to the frame.
  NodeValues emit(Frame& frame, Instruction instruction, std::span<const ArgType> types) {
    bool dead =
        any_may_be_dead(instruction.inputs) || (!instruction.runs_when_dead && any_may_be_dead(instruction.after));
    instruction.token = add_token(dead);
    dead |= instruction.kind == Kind::split;
    for (const Region& region : instruction.regions) dead |= any_may_be_dead(region.results);
    for (const ArgType type : types) instruction.outputs.push_back(add_value(type, dead));
    NodeValues values{instruction.outputs, instruction.token, &frame};
    frame.region->instructions.push_back(std::move(instruction));
    return values;
  }

  std::vector<ArgType> types_of(std::span<const ValueId> ids) const {
    std::vector<ArgType> types;
    for (const ValueId id : ids) types.push_back(program_.values[id].type);
    return types;
  }

  NodeValues forward(Frame& frame, const Node& node, std::vector<ValueId> inputs, std::vector<ValueId> after) {
    const std::vector<ArgType> types = types_of(inputs);
    return emit(frame, start(Kind::forward, node, std::move(inputs), std::move(after)), types);
  }

  ValueId read_if_ref(Frame& frame, const Node& reader, ValueId id, std::vector<ValueId> after) {
    const ArgType type = program_.values[id].type;
    if (!type.is_ref) return id;
    const ArgType contents{type.dtype};
    return emit(frame, start(Kind::read_ref, reader, {id}, std::move(after)), {&contents, 1}).outputs[0];
  }

  /// A ref that meets a plain input is read when its consumer runs: after everything else that the consumer waits for.
  std::vector<ValueId> lower_inputs(Frame& frame, const Node& node, const std::vector<ValueId>& after) {
    std::vector<ValueId> inputs;
    inputs.reserve(node.inputs.size());
    for (const Endpoint input : node.inputs) inputs.push_back(value_of(input));
    if (std::ranges::none_of(node.inputs, [](Endpoint input) { return input.info().is_ref; })) return inputs;

    std::vector<ValueId> awaited;
    if (role_of(*node.op) != Role::merge) {
      awaited = after;
      awaited.insert(awaited.end(), inputs.begin(), inputs.end());
      awaited = {
          forward(frame, node, {}, std::move(awaited)).token};  // One edge for each read, not one for each input.
    }
    const std::vector<ArgType> wanted = expand_args(node.op->signature.inputs, node.attrs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!wanted[i].is_ref) {
        inputs[i] = read_if_ref(frame, node, inputs[i], awaited);
      } else if (!program_.values[inputs[i]].type.is_ref) {
        throw InvalidArgument("input '{}' must name a variable, so it cannot be fed", node.inputs[i]);
      }
    }
    return inputs;
  }

  /// If the run needs extensions of the node, the last of them stands for them all.
  void lower_once(const Node& node, const Extensions& extensions) {
    if (nodes_.at(&node).frame) return;
    const Node* form = &node;
    while (extensions.contains(form)) form = extensions.at(form);
    try {
      if (form != &node) lower_inputs_ahead(*form);
      lower_node(*form);
    } catch (...) {
      rethrow_with_context(describe_node(node.name, *node.op));
    }
    for (const Node* each = &node; each != form; each = extensions.at(each)) nodes_.at(each) = nodes_.at(form);
  }

  /// An extension's own inputs, a few empty lists, were added to the graph after the node whose place it takes.
  void lower_inputs_ahead(const Node& node, int levels = 4) {
    std::vector<const Node*> sources = node.control_inputs;
    for (const Endpoint input : node.inputs) {
      if (!fed_.contains(input)) sources.push_back(input.node);
    }
    for (const Node* source : sources) {
      if (is_fed_placeholder(*source) || nodes_.at(source).frame) continue;
      if (levels == 0) throw InvalidArgument("its extension needs '{}', which cannot run before it", source->name);
      lower_inputs_ahead(*source, levels - 1);
      lower_node(*source);
    }
  }

  void lower_node(const Node& node) {
    Frame& frame = frame_of_inputs(node);
    std::vector<ValueId> after;
    for (const Node* control : node.control_inputs) after.push_back(token_of(*control));
    if (gate_ != no_value && node.inputs.empty() && after.empty()) after.push_back(gate_);
    std::vector<ValueId> inputs = lower_inputs(frame, node, after);
    const bool outer_asks = shared_.asks_for_cpu;
    if (!node.device.empty()) shared_.asks_for_cpu = names_cpu(node.device);
    nodes_.at(&node) = lower_role(frame, node, start(Kind::op, node, std::move(inputs), std::move(after)));
    shared_.asks_for_cpu = outer_asks;
  }

  NodeValues lower_role(Frame& frame, const Node& node, Instruction instruction) {
    const std::vector<ArgType> types = expand_args(node.op->signature.outputs, node.attrs);
    const Role role = role_of(*node.op);
    instruction.runs_when_dead = role == Role::merge || role == Role::trigger;
    switch (role) {
      case Role::constant:
        if (const Tensor& value = node.attrs.get<Tensor>("value"); value.dtype() == types[0].dtype) {
          return forward(frame, node, {program_.add_value({.type = types[0], .constant = value})}, instruction.after);
        }
        [[fallthrough]];
      case Role::op:
        instruction.op = std::make_shared<BoundOp>(*node.op, attrs_for_kernel(node));
        break;
      case Role::forward:
      case Role::trigger:
        instruction.kind = Kind::forward;
        break;
      case Role::split:
        instruction.kind = Kind::split;
        break;
      case Role::merge:
        instruction.kind = Kind::merge;
        break;
      case Role::enter:
      case Role::exit:
      case Role::next_iteration:
        return cross_frame(role, frame, node, forward(frame, node, instruction.inputs, instruction.after).outputs[0]);
      case Role::call:
        // A call's target is a device, and those are ignored.
        if (node.op->name() == "RemoteCall") instruction.inputs.erase(instruction.inputs.begin());
        return lower_call(frame, node, node.attrs.get<FunctionName>("f"), std::move(instruction), types);
      case Role::gradient:
        return lower_gradient(frame, node, std::move(instruction), types);
      case Role::loop:
        make_loop(frame, node, instruction, types);
        break;
      case Role::counted_loop:
        return lower_counted_loop(frame, node, std::move(instruction), types);
      case Role::branch:
        make_branch(frame, node, instruction, types);
        break;
    }
    return emit(frame, std::move(instruction), types);
  }

  /// A kernel that calls functions is given them, since what it makes may outlive the graph.
  Attrs attrs_for_kernel(const Node& node) {
    Attrs attrs = node.attrs;
    // A member of a group is known by its device.
    if (node.op->signature.group == "collective" && !node.device.empty()) attrs.set("_device", node.device);
    if (!takes_functions(*node.op)) return attrs;
    if (!shared_.functions.valid()) shared_.functions = FunctionLibrary::copy_of(*shared_.library);
    attrs.set(FunctionLibrary::attr_name, shared_.functions);
    return attrs;
  }

  /// Carries `value` into a loop, out of it, or on to its next pass. The value is its own token.
  NodeValues cross_frame(Role role, Frame& frame, const Node& node, ValueId value) {
    if (role == Role::enter) {
      Frame& inner = child_frame(frame, node);
      if (node.attrs.get<bool>("is_constant")) return {{value}, value, &inner};
      return carry(inner, add_value(node.outputs[0], /*may_be_dead=*/true), value, no_value);
    }
    if (!frame.parent) throw InvalidArgument("it is in no loop frame: no Enter leads to it");
    if (role == Role::next_iteration) {
      const std::vector<ValueId>& made = nodes_.at(&node).outputs;
      return carry(frame, made.empty() ? add_value(node.outputs[0], /*may_be_dead=*/true) : made[0], no_value, value);
    }
    const ValueId output = leave(frame, value);
    return {{output}, output, frame.parent};
  }

  /// What the frame's parent sees of `value`: the last that was live.
  ValueId leave(Frame& frame, ValueId value) {
    frame.exits.push_back(value);
    return frame.loop.outputs.emplace_back(add_value(program_.values[value].type, /*may_be_dead=*/true));
  }

  static NodeValues carry(Frame& frame, ValueId parameter, ValueId first, ValueId next) {
    frame.loop.parameters.push_back(parameter);
    frame.loop.inputs.push_back(first);
    frame.region->results.push_back(next);
    return {{parameter}, parameter, &frame};
  }

  Frame& child_frame(Frame& parent, const Node& enter) {
    Frame*& child = parent.children[enter.attrs.get<std::string>("frame_name")];
    if (!child) {
      child = &open_frame(&parent, parent.depth + 1);
      child->loop = start(Kind::loop, enter, {}, {});
      child->loop.runs_when_dead = true;
      child->loop.token = add_token(/*may_be_dead=*/false);
      child->loop.regions.resize(Instruction::body + 1);
      child->region = &child->loop.regions[Instruction::body];
    }
    return *child;
  }

  void close_frames() {
    for (; frames_.size() > 1; frames_.pop_back()) {
      Frame& frame = frames_.back();
      frame.region->results.insert(frame.region->results.end(), frame.exits.begin(), frame.exits.end());
      frame.parent->region->instructions.push_back(std::move(frame.loop));
    }
  }

  ValueId fetch_value(Endpoint fetch) {
    ValueId value = value_of(fetch);
    for (Frame* frame = frame_of(fetch); frame->parent; frame = frame->parent) value = leave(*frame, value);
    return read_if_ref(root(), *fetch.node, value, {});
  }

  void add_target(const Node& node, std::vector<ValueId>& targets) {
    ValueId token = token_of(node);
    for (Frame* frame = is_fed_placeholder(node) ? &root() : nodes_.at(&node).frame; frame->parent;
         frame = frame->parent) {
      frame->region->targets.push_back(std::exchange(token, frame->loop.token));
    }
    targets.push_back(token);
  }

  /// `results` is null if the function may return anything.
  Lowered lower_function(const FunctionName& name, const std::string& path, Region& region, int depth,
                         std::span<const ValueId> arguments, const std::span<const ArgType>* results,
                         ValueId gate = no_value) {
    const std::shared_ptr<const Function> function = shared_.library->function(name);
    const Subgraph body = Subgraph::of(*function, path + "/");
    check_types(name, "takes", body.feeds, types_of(arguments));
    if (results) check_types(name, "gives", body.fetches, *results);
    shared_.active_functions.push_back(name);
    // Few programs grow this far, so the others are spared the count.
    if (constexpr size_t large = 100'000; shared_.program.values.size() > large) {
      check_value_count(shared_.inlined_sizes.of(*shared_.library, shared_.active_functions[0]));
    }
    Lowered lowered = GraphLowering(shared_, body, region, depth + 1, gate).run(arguments);
    shared_.active_functions.pop_back();
    return lowered;
  }

  static void check_types(const FunctionName& function, std::string_view verb, std::span<const Endpoint> declared,
                          std::span<const ArgType> used) {
    std::vector<DType> theirs;
    std::vector<DType> ours;
    for (const Endpoint endpoint : declared) theirs.push_back(endpoint.info().dtype);
    for (const ArgType type : used) ours.push_back(type.dtype);
    if (theirs != ours) {
      throw InvalidArgument("function '{}' {} {}, not {}", function.name, verb, AttrValue(theirs), AttrValue(ours));
    }
  }

  bool is_active(const FunctionName& function) const {
    return std::ranges::count(shared_.active_functions, function.name, &FunctionName::name) > 0;
  }

  NodeValues lower_gradient(Frame& frame, const Node& node, Instruction call, std::span<const ArgType> types) {
    const SymbolicGradient gradient = expand_symbolic_gradient(node, *shared_.library);
    const Graph* const outer = std::exchange(shared_.library, gradient.library.get());
    NodeValues values = lower_call(frame, node, gradient.function, std::move(call), types);
    shared_.library = outer;
    return values;
  }

  NodeValues lower_call(Frame& frame, const Node& node, const FunctionName& function, Instruction call,
                        std::span<const ArgType> types) {
    if (is_active(function)) return emit_call(frame, std::move(call), function, types);

    // Nothing in the body may start before the call's control inputs, or run if the call is dead.
    ValueId gate = no_value;
    std::vector<ValueId> awaited = call.after;
    std::ranges::copy_if(call.inputs, std::back_inserter(awaited), [&](ValueId id) { return may_be_dead(id); });
    if (!awaited.empty()) {
      gate = forward(frame, node, {}, std::move(awaited)).token;
      for (ValueId& input : call.inputs) input = forward(frame, node, {input}, {gate}).outputs[0];
    }
    Lowered body = lower_function(function, call.name, *frame.region, frame.depth, call.inputs, &types, gate);

    // The body's own branches may leave a target dead, which does not make the call so.
    Instruction join = start(Kind::forward, node, {}, std::move(body.targets));
    join.runs_when_dead = true;
    std::vector<ValueId> effects{emit(frame, std::move(join), {}).token};
    if (gate != no_value) effects.push_back(gate);
    NodeValues values{.frame = &frame};
    for (const ValueId result : body.results)
      values.outputs.push_back(forward(frame, node, {result}, effects).outputs[0]);
    effects.insert(effects.end(), body.results.begin(), body.results.end());
    values.token = forward(frame, node, {}, std::move(effects)).token;
    return values;
  }

  NodeValues emit_call(Frame& frame, Instruction call, const FunctionName& name, std::span<const ArgType> types) {
    const Subgraph body = Subgraph::of(*shared_.library->function(name), "");
    check_types(name, "takes", body.feeds, types_of(call.inputs));
    check_types(name, "gives", body.fetches, types);
    call.kind = Kind::call;
    call.callee = name;
    return emit(frame, std::move(call), types);
  }

  /// Fills a region of `owner` with the function that its attribute names.
  void lower_region(const Frame& frame, const Node& node, Instruction& owner, size_t index,
                    const FunctionName& function, std::string_view label, const std::span<const ArgType>* types) {
    lower_region(frame, node, owner, index, function, label, types, owner.parameters);
  }

  void lower_region(const Frame& frame, const Node& node, Instruction& owner, size_t index,
                    const FunctionName& function, std::string_view label, const std::span<const ArgType>* types,
                    const std::vector<ValueId>& arguments) {
    Region& region = owner.regions[index];
    Lowered lowered;
    if (types && is_active(function)) {
      Frame inner{.region = &region};
      const NodeValues call = emit_call(inner, start(Kind::call, node, arguments, {}), function, *types);
      lowered = {call.outputs, {call.token}};
    } else {
      lowered =
          lower_function(function, fmt::format("{}/{}", owner.name, label), region, frame.depth, arguments, types);
    }
    region.results = std::move(lowered.results);
    region.targets = std::move(lowered.targets);
  }

  void add_parameters(Instruction& instruction, size_t first_input) {
    for (const ArgType type : types_of(std::span(instruction.inputs).subspan(first_input))) {
      instruction.parameters.push_back(add_value(type, /*may_be_dead=*/false));
    }
  }

  void make_loop(const Frame& frame, const Node& node, Instruction& loop, std::span<const ArgType> types) {
    loop.kind = Kind::loop;
    loop.regions.resize(Instruction::body + 1);
    add_parameters(loop, 0);
    lower_region(frame, node, loop, Instruction::test, node.attrs.get<FunctionName>("cond"), "cond", nullptr);
    if (const size_t count = loop.regions[Instruction::test].results.size(); count != 1) {
      throw InvalidArgument("the loop's condition must give one tensor, not {}", count);
    }
    lower_region(frame, node, loop, Instruction::body, node.attrs.get<FunctionName>("body"), "body", &types);
  }

  /// Adds the op that counts for a `For` to one of its regions, and gives that op's outputs.
  std::vector<ValueId> add_counter_step(const Node& node, Region& region, std::vector<ValueId> counter) {
    Instruction step = start(Kind::op, node, std::move(counter), {});
    step.source = &counter_step_op();
    step.op = std::make_shared<BoundOp>(counter_step_op(), Attrs());
    const std::vector<ArgType> types = expand_args(counter_step_op().signature.outputs, {});
    Frame inner{.region = &region};
    return emit(inner, std::move(step), types).outputs;
  }

  /// A `For` is a loop that carries its index, limit and step before its state.
  NodeValues lower_counted_loop(Frame& frame, const Node& node, Instruction loop, std::span<const ArgType> types) {
    constexpr int counter_size = 3;
    loop.kind = Kind::loop;
    loop.regions.resize(Instruction::body + 1);
    add_parameters(loop, 0);
    std::vector<ValueId> counter(loop.parameters.begin(), loop.parameters.begin() + counter_size);
    Region& test = loop.regions[Instruction::test];
    test.results = {add_counter_step(node, test, counter)[0]};

    std::vector<ValueId> arguments = loop.parameters;
    arguments.erase(arguments.begin() + 1, arguments.begin() + counter_size);
    lower_region(frame, node, loop, Instruction::body, node.attrs.get<FunctionName>("body"), "body", &types, arguments);
    Region& body = loop.regions[Instruction::body];
    counter[0] = add_counter_step(node, body, counter)[1];
    body.results.insert(body.results.begin(), counter.begin(), counter.end());

    const std::vector<ArgType> carried = types_of(loop.parameters);
    NodeValues values = emit(frame, std::move(loop), carried);
    values.outputs.erase(values.outputs.begin(), values.outputs.begin() + counter_size);
    return values;
  }

  void make_branch(const Frame& frame, const Node& node, Instruction& branch, std::span<const ArgType> types) {
    branch.kind = Kind::branch;
    branch.picks_by_index = node.attrs.find("branches") != nullptr;
    const std::vector<FunctionName> functions =
        branch.picks_by_index
            ? node.attrs.get<std::vector<FunctionName>>("branches")
            : std::vector{node.attrs.get<FunctionName>("then_branch"), node.attrs.get<FunctionName>("else_branch")};
    branch.regions.resize(functions.size());
    add_parameters(branch, 1);
    for (size_t i = 0; i < functions.size(); ++i) {
      lower_region(frame, node, branch, i, functions[i], fmt::format("branch_{}", i), &types);
    }
  }

  Lowering& shared_;
  Program& program_;
  const Subgraph& subgraph_;
  ValueId gate_;
  std::deque<Frame> frames_;
  std::map<Endpoint, ValueId> fed_;
  std::pmr::monotonic_buffer_resource nodes_memory_;
  std::pmr::unordered_map<const Node*, NodeValues> nodes_{&nodes_memory_};
};

}  // namespace

Subgraph Subgraph::of(const Function& function, std::string prefix) {
  Subgraph subgraph{.fetches = function.results, .targets = function.control_results, .prefix = std::move(prefix)};
  for (const Node* argument : function.arguments) subgraph.feeds.push_back({argument, 0});
  // Functions written before control results existed rely on every stateful node being run.
  for (int id = 0, count = function.body.node_count(); id < count; ++id) {
    const Node& node = function.body.node(id);
    if (node.op->signature.is_stateful && node.op->name() != "ReadVariableOp") subgraph.targets.push_back(&node);
  }
  return subgraph;
}

Program lower(const Subgraph& subgraph, const Graph& library) {
  Lowering shared{.library = &library};
  Program& program = shared.program;
  for (const Endpoint feed : subgraph.feeds)
    program.arguments.push_back(program.add_value({.type = {feed.info().dtype}}));
  GraphLowering::Lowered lowered = GraphLowering(shared, subgraph, program.main, 0).run(program.arguments);
  program.main.results = std::move(lowered.results);
  program.main.targets = std::move(lowered.targets);
  return std::move(program);
}

}  // namespace runnel
