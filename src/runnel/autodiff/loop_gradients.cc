// A loop keeps, in one tensor list each, the values that its body's gradient needs. Another loop then takes them off
// the lists and undoes one pass at a time. The two kinds of loop differ only in how they are made to keep a value.

#include <algorithm>

#include "runnel/autodiff/backward_function.h"
#include "runnel/autodiff/structure_gradients.h"
#include "runnel/graph/call.h"
#include "runnel/graph/extension.h"
#include "runnel/graph/zero_gradient.h"

namespace runnel {
namespace {

using Span = std::span<const AnyOperand>;

struct LoopVariable {
  AnyOperand first;    // Outside the loop.
  AnyOperand current;  // As a pass starts.
  AnyOperand next;     // As it ends.
  int input = 0;
  std::vector<int> outputs;
};

class ForwardLoop {
 public:
  ForwardLoop() = default;
  virtual ~ForwardLoop() = default;
  ForwardLoop(const ForwardLoop&) = delete;
  ForwardLoop& operator=(const ForwardLoop&) = delete;

  /// The value with which a variable leaves the loop.
  virtual AnyOperand last(const LoopVariable& variable) = 0;
  /// For each of `values`, a list of what it was on each pass. There is one list even if there are no values.
  virtual Operands histories(std::vector<Endpoint> values) = 0;

  bool is_invariant(const LoopVariable& variable) const {
    return code.origin_of(variable.next.endpoint()) == variable.current.endpoint();
  }

  ForwardCode code;
  std::vector<LoopVariable> variables;
};

Endpoint add_push(Graph& graph, Endpoint list, Endpoint value) {
  return {&add_forward(graph, name_beside(value, "keep"), "TensorListPushBack", {list, value})};
}

class WhileLoop final : public ForwardLoop {
 public:
  WhileLoop(const GradientContext& g, Graph& library)
      : library_(library), structure_(fullest_form(*g.output().endpoint().node), library) {
    const std::vector<ValueInfo> arguments = structure_.arguments();
    for (const auto& function : structure_.functions) copies_.push_back(copy_function(*function, arguments, library));
    const Operands results(body().results.begin(), body().results.begin() + g.output_count());
    code = ForwardCode::of(body(), *structure_.functions[1], results);
    for (int i = 0; i < g.input_count(); ++i) {
      variables.push_back({g.input(i), AnyOperand(Endpoint{body().arguments[i], 0}), results[i], i, {i}});
    }
  }

  AnyOperand last(const LoopVariable& variable) override {
    return AnyOperand(Endpoint{&structure_.node, variable.input});
  }

  Operands histories(std::vector<Endpoint> values) override {
    if (values.empty()) values.push_back(add_filler(body().body, "one_for_each_pass", DType::boolean));
    std::vector<int> places;
    places.reserve(values.size());
    for (const Endpoint value : values) places.push_back(place_of_history(value));
    const Node& keeper = empty_lists_.empty() ? structure_.node : extend(structure_, copies_, empty_lists_, library_);
    Operands lists;
    for (const int place : places) lists.emplace_back(Endpoint{&keeper, place});
    return lists;
  }

 private:
  Function& body() const { return *copies_[1]; }

  /// Adds a list to the loop's state, unless an earlier gradient has.
  int place_of_history(Endpoint value) {
    const std::vector<Endpoint>& results = body().results;
    if (const Node* push = body().body.find(name_beside(value, "keep"))) {
      const auto found = std::ranges::find(results, Endpoint{push, 0});
      if (found != results.end() && push->inputs.back() == value) return static_cast<int>(found - results.begin());
    }
    const int place = static_cast<int>(results.size());
    const std::string name = fmt::format("history_{}", place);
    const DType dtype = value.info().dtype;
    for (const std::shared_ptr<Function>& copy : copies_) {
      NodeSpec argument{.name = copy->body.unique_name(name), .op = &op_named("Placeholder")};
      describe_in_placeholder({.dtype = DType::variant, .shape = {}, .contents = {{dtype}}}, argument.attrs);
      copy->arguments.push_back(&copy->body.add(std::move(argument)));
    }
    body().results.push_back(add_push(body().body, {body().arguments.back(), 0}, value));
    // The loop may itself be in a frame, which a node with no inputs is not.
    const Node& loop = structure_.node;
    const Node& anchor = add_forward(*loop.graph, loop.name + "/start", "Identity", {loop.inputs[0]});
    empty_lists_.push_back(add_empty_list(*loop.graph, loop.name + "/" + name, dtype, {&anchor}));
    return place;
  }

  Graph& library_;
  Structure structure_;
  std::vector<std::shared_ptr<Function>> copies_;
  std::vector<Endpoint> empty_lists_;
};

/// A frame takes more variables as it is, so it needs no extension.
class FrameLoop final : public ForwardLoop {
 public:
  explicit FrameLoop(const ForwardOp& frame) : graph_(*frame.node->graph) {
    code = {.graph = &graph_, .ops = ops_of_pass(frame), .frame = frame.node};
    for (int input = 0; input < std::ssize(frame.inputs); ++input) add_variable(frame, input);
    for (int output = 0; output < std::ssize(frame.outputs); ++output)
      add_output(frame.outputs[output].endpoint(), output);
    // On a pass that is undone, each variable went on into the body.
    for (ForwardOp& op : code.ops) {
      if (!op.frame_nodes.empty() || !code.starts_pass(*op.node)) continue;
      op = {.op = &op_named("Identity"), .attrs = op.attrs, .inputs = {op.inputs[0]}, .outputs = {op.outputs[1]}};
    }
  }

  AnyOperand last(const LoopVariable& variable) override { return leave(split(variable.current.endpoint())); }

  Operands histories(std::vector<Endpoint> values) override {
    if (values.empty()) values.push_back(code.predicate);
    Operands lists;
    for (const Endpoint value : values) lists.push_back(leave(split(history_variable(value))));
    return lists;
  }

 private:
  [[noreturn]] static void throw_unusual(const Node& node) {
    throw Unimplemented(
        "{} does not fit a loop whose variables each go through an Enter, a Merge, a Switch on one predicate, and "
        "then a NextIteration or an Exit. Use while_loop, or build the loop as TensorFlow's does.",
        describe_node(node.name, *node.op));
  }

  void add_variable(const ForwardOp& frame, int input) {
    const Endpoint entered = frame.inputs[input].endpoint();
    const AnyOperand first(entered.node->inputs[0]);
    if (entered.node->attrs.get<bool>("is_constant")) {
      variables.push_back({first, frame.inputs[input], frame.inputs[input], input});
      return;
    }
    const auto takes_it = [&](const Node* node) { return std::ranges::count(node->inputs, entered) > 0; };
    const auto merge = std::ranges::find_if(frame.frame_nodes, takes_it);
    if (merge == frame.frame_nodes.end()) throw_unusual(*entered.node);
    const std::vector<Endpoint>& merged = (*merge)->inputs;
    if (!closes_loop(**merge) || merged.size() != 2 || std::ranges::count_if(frame.frame_nodes, takes_it) > 1) {
      throw_unusual(**merge);
    }
    variables.push_back(
        {first, AnyOperand(Endpoint{*merge, 0}), AnyOperand(merged[merged[0] == entered ? 1 : 0]), input});
    model_ = entered.node;
  }

  void add_output(Endpoint leaving, int output) {
    const Node& node = *leaving.node;
    if (!is_op_or_ref(node, "Switch") || leaving.index != 0 || !closes_loop(*node.inputs[0].node)) throw_unusual(node);
    if (output == 0) code.predicate = node.inputs[1];
    const auto is_it = [&](const LoopVariable& variable) { return variable.current.endpoint() == node.inputs[0]; };
    const auto variable = std::ranges::find_if(variables, is_it);
    if (variable == variables.end() || !code.starts_pass(node)) throw_unusual(node);
    variable->outputs.push_back(output);
  }

  const Node& split(Endpoint variable) {
    return add_forward(graph_, name_beside(variable, "Switch"), "Switch", {variable, code.predicate});
  }

  AnyOperand leave(const Node& split) {
    return AnyOperand(Endpoint{&add_forward(graph_, split.name + "/Exit", "Exit", {{&split, 0}}), 0});
  }

  Endpoint history_variable(Endpoint value) {
    const std::string name = name_beside(value, "history");
    if (const Node* made = graph_.find(name); made != nullptr && closes_loop(*made)) return {made, 0};
    const Node& anchor =
        add_forward(graph_, model_->name + "/start", "Identity", model_->inputs, {}, model_->control_inputs);
    const Endpoint empty = add_empty_list(graph_, name + "/empty", value.info().dtype, {&anchor});
    const Attrs frame{{"frame_name", model_->attrs.at("frame_name")},
                      {"parallel_iterations", model_->attrs.at("parallel_iterations")}};
    const Node& merge =
        add_forward(graph_, name, "Merge", {{&add_forward(graph_, name + "/Enter", "Enter", {empty}, frame)}, {}});
    const Endpoint longer = add_push(graph_, {&split({&merge, 0}), 1}, value);
    graph_.close_loop(merge, 1, {&add_forward(graph_, name + "/NextIteration", "NextIteration", {longer}), 0});
    return {&merge, 0};
  }

  Graph& graph_;
  const Node* model_ = nullptr;  // The Enter of one of the variables.
};

class LoopGradient {
 public:
  LoopGradient(GradientContext& g, ForwardLoop& loop, Graph& library) : g_(g), loop_(loop), library_(library) {}

  void build() {
    find_active_variables();
    std::vector<Seed> seeds;
    Operands xs;
    for (const LoopVariable* variable : active_) {
      // The gradient of what changes is replaced on each pass, and that of what rides along is added to.
      seeds.push_back({loop_.is_invariant(*variable) ? variable->current : variable->next, last_gradient(*variable)});
      xs.push_back(variable->current);
    }
    if (active_.empty()) return;
    for (const LoopVariable& variable : loop_.variables) {
      if (loop_.is_invariant(variable)) loop_.code.outside.emplace(variable.current.endpoint(), variable.first);
    }
    const BackwardFunction backward(loop_.code, library_, seeds, xs, BackwardFunction::Form::dense);
    Operands state;
    for (const Seed& seed : seeds) state.push_back(seed.gradient);
    const Operands lists = loop_.histories(backward.kept());
    state.insert(state.end(), lists.begin(), lists.end());
    auto& here = static_cast<Graph&>(current_environment(state[0].environment()));
    const Operands first =
        add_loop(here, state, has_passes_left, [&](Span now) { return undo_pass(backward, now); }).outputs;
    for (size_t i = 0; i < active_.size(); ++i) g_.set(active_[i]->input, first[i]);
  }

 private:
  using Variables = std::set<const LoopVariable*>;
  using Part = AnyOperand LoopVariable::*;

  /// Adds to `found` whatever `follow` leads to from them, over any number of passes.
  Variables closure(Variables found, Part from, Part to, decltype(dependents)* follow) const {
    for (size_t known = 0; known != found.size();) {
      known = found.size();
      Operands starts;
      for (const LoopVariable* variable : found) starts.push_back(variable->*from);
      const std::set<OperandId> reached = follow(loop_.code.ops, starts);
      for (const LoopVariable& variable : loop_.variables) {
        if (reached.contains(OperandId(variable.*to))) found.insert(&variable);
      }
    }
    return found;
  }

  /// Those that lie between a needed input and a seeded output. One that only rides along is dealt with here.
  void find_active_variables() {
    Variables needed;
    Variables seeded;
    for (const LoopVariable& variable : loop_.variables) {
      if (g_.needs(variable.input)) needed.insert(&variable);
      if (std::ranges::any_of(variable.outputs, [&](int output) { return g_.has_upstream(output); }))
        seeded.insert(&variable);
    }
    needed = closure(std::move(needed), &LoopVariable::current, &LoopVariable::next, dependents);
    seeded = closure(std::move(seeded), &LoopVariable::next, &LoopVariable::current, influences);
    for (const LoopVariable& variable : loop_.variables) {
      if (needed.contains(&variable) && seeded.contains(&variable)) active_.push_back(&variable);
    }
    if (!std::ranges::all_of(active_, [&](const LoopVariable* each) { return loop_.is_invariant(*each); })) return;
    for (const LoopVariable* variable : std::exchange(active_, {})) g_.set(variable->input, last_gradient(*variable));
  }

  AnyOperand last_gradient(const LoopVariable& variable) {
    GradientSum sum;
    for (const int output : variable.outputs) {
      if (g_.has_upstream(output)) sum.add(g_.upstream(output));
    }
    const bool is_invariant = loop_.is_invariant(variable);
    if (is_invariant && g_.needs(variable.input) && !is_plain(variable.first.dtype())) {
      if (const AnyOperand so_far = Sweep::current().take_dense(g_.input(variable.input)); so_far.valid())
        sum.add(so_far);
    }
    const AnyOperand total = sum.take_dense();
    return total.valid() ? total : zero_gradient(is_invariant ? variable.first : loop_.last(variable));
  }

  /// The backward loop's state is the gradients of the active variables, and then the lists.
  static Operands has_passes_left(Span now) {
    const AnyOperand left = apply_op("TensorListLength", {now.back()}).outputs[0];
    return apply_op("Greater", {left, left.environment().constant(scalar(0))}).outputs;
  }

  Operands undo_pass(const BackwardFunction& backward, Span now) const {
    const AnyOperand any_shape = now[0].environment().constant(scalar<int32_t>(unknown));
    Operands next(now.begin(), now.end());
    Operands kept;
    for (size_t i = active_.size(); i < now.size(); ++i) {
      const DType dtype = backward.kept().empty() ? DType::boolean : backward.kept()[kept.size()].info().dtype;
      const Operands popped = apply_op("TensorListPopBack", {now[i], any_shape}, {{"element_dtype", dtype}}).outputs;
      next[i] = popped[0];
      kept.push_back(popped[1]);
    }
    const std::vector<Gradient> gradients = backward.call({now.begin(), now.begin() + std::ssize(active_)}, kept);
    std::ranges::transform(gradients, next.begin(), &Gradient::dense);
    return next;
  }

  GradientContext& g_;
  ForwardLoop& loop_;
  Graph& library_;
  std::vector<const LoopVariable*> active_;
};

}  // namespace

void while_gradient(GradientContext& g) {
  Graph& library = library_of(*g.output().endpoint().node->graph);
  WhileLoop loop(g, library);
  LoopGradient(g, loop, library).build();
}

void frame_gradient(GradientContext& g, const ForwardOp& frame) {
  FrameLoop loop(frame);
  LoopGradient(g, loop, library_of(*frame.node->graph)).build();
}

}  // namespace runnel
