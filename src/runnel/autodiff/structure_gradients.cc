#include "runnel/autodiff/structure_gradients.h"

#include <algorithm>

#include "runnel/autodiff/replay.h"
#include "runnel/autodiff/reverse_sweep.h"
#include "runnel/graph/call.h"
#include "runnel/graph/custom_gradient.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/scope.h"
#include "runnel/graph/zero_gradient.h"

namespace runnel {
namespace {

/// Positions among a function's arguments or results.
using Places = std::vector<size_t>;
using Span = std::span<const AnyOperand>;

AnyOperand applied(std::string_view op, std::initializer_list<AnyOperand> inputs, Attrs attrs = {}) {
  return apply_op(op, inputs, std::move(attrs)).outputs[0];
}

template <class T>
std::vector<T> pick(const std::vector<T>& all, const Places& places) {
  std::vector<T> picked;
  picked.reserve(places.size());
  for (const size_t place : places) picked.push_back(all[place]);
  return picked;
}

void append(Operands& operands, Span more) { operands.insert(operands.end(), more.begin(), more.end()); }

AnyOperand or_zeros(const AnyOperand& gradient, const AnyOperand& value) {
  return gradient.valid() ? gradient : zero_gradient(value);
}

/// Passes `dys`, the gradients of the results at `outputs`, back to the arguments at `inputs`.
Operands pass_back(Replay& replay, const Function& function, Operands arguments, const Places& inputs,
                   const Places& outputs, Span dys) {
  const int first_node = replay.graph().node_count();
  // Copies keep apart the uses of one tensor as two arguments, and put the sources in this graph.
  for (const size_t place : inputs) arguments[place] = applied("Identity", {arguments[place]});
  Operands ys = replay.run(function, arguments, pick(function.results, outputs));
  Operands seeds;
  for (size_t i = 0; i < ys.size(); ++i) {
    ys[i] = in_current_environment(ys[i]);
    const bool fits = ys[i].dtype() == DType::resource || dys[i].shape().compatible_with(ys[i].shape());
    seeds.push_back(fits ? in_current_environment(dys[i]) : hide_shape(dys[i]));  // It may be that of another branch.
  }
  return reverse_sweep(forward_ops(ys, first_node), ys, pick(arguments, inputs), seeds);
}

/// The gradient of one call, branch or loop.
class StructureGradient {
 public:
  StructureGradient(GradientContext& g, const Node& node)
      : g_(g), replay_(*node.graph), structure_(node, replay_.library()) {
    // The reads that are repeated must see every write that the first ones saw.
    const bool reads_variables = check_variables_are_unchanged(structure_, replay_.library());
    for (int input = structure_.first_argument(); input < g.input_count(); ++input) {
      if (g.needs(input)) needed_.push_back(arguments_.size());
      arguments_.push_back(g.input(input));
      if (!reads_variables || g.input(input).dtype() != DType::resource) continue;
      const ControlDependencies after(*node.graph, {Operation(node)});
      arguments_.back() = applied("Identity", {g.input(input)});
    }
    for (int output = 0; output < g.output_count(); ++output) {
      if (!g.has_upstream(output)) continue;
      seeded_.push_back(output);
      dys_.push_back(g.upstream(output));
    }
  }

  void build() {
    if (needed_.empty()) return;  // Only the predicate depends on a source.
    if (structure_.kind == Structure::Kind::loop) return through_loop();
    const Operands gradients = structure_.kind == Structure::Kind::call ? through_call() : through_branches();
    for (size_t i = 0; i < needed_.size(); ++i) set(needed_[i], gradients[i]);
  }

 private:
  void set(size_t argument, const AnyOperand& gradient) {
    g_.set(structure_.first_argument() + static_cast<int>(argument), gradient);
  }

  Operands through(const Function& function) {
    return pass_back(replay_, function, arguments_, needed_, seeded_, dys_);
  }

  Operands through_call() {
    const std::optional<FunctionName> custom = custom_gradient(replay_.library(), g_.attr<FunctionName>("f"));
    if (!custom) return through(*structure_.functions[0]);
    Operands inputs = arguments_;
    for (int output = 0; output < g_.output_count(); ++output) inputs.push_back(g_.upstream(output));
    std::vector<DType> dtypes;
    for (const Endpoint result : replay_.library().function(*custom)->results) dtypes.push_back(result.info().dtype);
    if (dtypes.size() != arguments_.size()) {
      throw InvalidArgument("function '{}' gives {} gradients for {} arguments", custom->name, dtypes.size(),
                            arguments_.size());
    }
    return pick(apply_op(structure_.node.op->name(), inputs, {{"Tout", dtypes}, {"f", *custom}}).outputs, needed_);
  }

  Operands through_branches() {
    std::vector<FlatFunction> branches;
    for (const auto& function : structure_.functions) {
      branches.emplace_back([&](Span) {
        Operands gradients = through(*function);
        for (size_t i = 0; i < needed_.size(); ++i) gradients[i] = or_zeros(gradients[i], arguments_[needed_[i]]);
        return gradients;
      });
    }
    return add_branches(replay_.graph(), structure_.selector(), g_.input(0), branches).outputs;
  }

  /// Adds to `places` those that `reached` gives for them, until there are no more.
  template <class Reached>
  Places closure(Places places, const Reached& reached) const {
    for (size_t known = 0; known != places.size();) {
      known = places.size();
      const auto is_reached = reached(places);
      for (size_t place = 0; place < arguments_.size(); ++place) {
        if (std::ranges::find(places, place) == places.end() && is_reached(place)) places.push_back(place);
      }
    }
    return places;
  }

  /// The parts of a loop's state that, over any number of passes, lie between a needed input and a seeded output.
  Places active_state() const {
    const Function& body = structure_.body();
    const Operands results(body.results.begin(), body.results.end());
    const std::vector<ForwardOp> ops = forward_ops(results);
    Places active = closure(needed_, [&](const Places& places) {
      Operands sources;
      for (const Node* argument : pick(body.arguments, places)) sources.emplace_back(Endpoint{argument, 0});
      return [&, found = dependents(ops, sources)](size_t place) { return found.contains(OperandId(results[place])); };
    });
    const Places useful = closure(seeded_, [&](const Places& places) {
      return [&, found = ancestors(pick(body.results, places))](size_t place) {
        return std::ranges::find(found, body.arguments[place]) != found.end();
      };
    });
    std::erase_if(active, [&](size_t place) { return std::ranges::find(useful, place) == useful.end(); });
    return active;
  }

  /// A second run of a loop, which has kept the state with which each pass began.
  struct History {
    Operands last_state;
    Operands lists;  // One for each part of the state.
    AnyOperand passes;
  };

  AnyOperand integer(int32_t value) const { return replay_.graph().constant(scalar(value)); }

  /// The input with which list ops take a partial shape.
  AnyOperand spelled(const Shape& shape) const {
    if (!shape.has_rank()) return integer(unknown);
    return replay_.graph().constant(Tensor::from_indices(DType::int32, shape.dims(), {shape.rank()}));
  }

  History record(const LoopReplay& loop) const {
    const size_t count = loop.changing().size();
    Operands state = loop.first_state();
    for (size_t i = 0; i < count; ++i) {
      const Attrs attrs{{"element_dtype", state[i].dtype()}};
      state.push_back(applied("EmptyTensorList", {spelled(Shape::unknown_rank()), integer(unknown)}, attrs));
    }
    state.push_back(integer(0));
    const auto body = [&](Span now) {
      Operands next = loop.next_state(now);
      for (size_t i = 0; i < count; ++i) next.push_back(applied("TensorListPushBack", {now[count + i], now[i]}));
      next.push_back(applied("AddV2", {now.back(), integer(1)}));
      return next;
    };
    const Operands last = add_loop(replay_.graph(), state, [&](Span now) { return loop.test(now); }, body).outputs;
    const auto lists = last.begin() + std::ssize(loop.changing());
    return {{last.begin(), lists}, {lists, last.end() - 1}, last.back()};
  }

  /// Undoes the last pass that is left. The state is the gradients at `active`, the lists, and the number of passes.
  /// The gradient of state that changes is replaced, and that of state that rides along is added to.
  Operands step_back(const LoopReplay& loop, const History& history, const Places& active, Span now) {
    Operands lists;
    Operands state;
    for (const AnyOperand& like : history.last_state) {
      const Results popped = apply_op("TensorListPopBack", {now[active.size() + state.size()], spelled(like.shape())},
                                      {{"element_dtype", like.dtype()}});
      lists.push_back(popped.outputs[0]);
      state.push_back(popped.outputs[1]);
    }
    Places outputs;
    Operands dys;
    for (size_t i = 0; i < active.size(); ++i) {
      if (structure_.is_invariant(active[i])) continue;
      outputs.push_back(active[i]);
      dys.push_back(now[i]);
    }
    const Operands arguments = loop.arguments(state);
    Operands next = pass_back(replay_, structure_.body(), arguments, active, outputs, dys);
    for (size_t i = 0; i < active.size(); ++i) {
      if (structure_.is_invariant(active[i])) {
        next[i] = next[i].valid() ? applied("AddN", {now[i], next[i]}) : now[i];
      } else {
        next[i] = or_zeros(next[i], arguments[active[i]]);
      }
    }
    append(next, lists);
    next.push_back(applied("Sub", {now.back(), integer(1)}));
    return next;
  }

  void through_loop() {
    const Places active = active_state();
    if (std::ranges::all_of(active, [&](size_t place) { return structure_.is_invariant(place); })) {
      for (size_t i = 0; i < seeded_.size(); ++i) {
        if (structure_.is_invariant(seeded_[i])) set(seeded_[i], dys_[i]);
      }
      return;
    }
    const LoopReplay loop(replay_, structure_, arguments_);
    const History history = record(loop);
    const Operands last = loop.arguments(history.last_state);
    Operands state;
    for (const size_t place : active) {
      const int output = static_cast<int>(place);
      state.push_back(g_.has_upstream(output) ? g_.upstream(output) : zero_gradient(last[place]));
    }
    append(state, history.lists);
    state.push_back(history.passes);
    const auto test = [&](Span now) { return Operands{applied("Greater", {now.back(), integer(0)})}; };
    const auto body = [&](Span now) { return step_back(loop, history, active, now); };
    const Operands first = add_loop(replay_.graph(), state, test, body).outputs;
    for (size_t i = 0; i < active.size(); ++i) set(active[i], first[i]);
  }

  GradientContext& g_;
  Replay replay_;
  Structure structure_;
  Operands arguments_;
  Places needed_;  // The arguments whose gradients are wanted.
  Places seeded_;  // The results that have gradients, which are `dys_`.
  Operands dys_;
};

}  // namespace

void structure_gradient(GradientContext& g) { StructureGradient(g, *g.output().endpoint().node).build(); }

// Zeros like a dead output are dead too, so exactly one input of the Merge is live.
void switch_gradient(GradientContext& g) { g.set(0, applied("Merge", {g.upstream(0), g.upstream(1)})); }

void merge_gradient(GradientContext& g) {
  const AnyOperand& taken = g.output(1);
  for (int input = 0; input < g.input_count(); ++input) {
    if (g.input(input).endpoint().node->op->name().ends_with("NextIteration")) throw_frames_unimplemented();
    if (!g.needs(input)) continue;
    const AnyOperand is_taken = applied("Equal", {taken, taken.environment().constant(scalar(input))});
    const bool fits = g.upstream().shape().compatible_with(g.input(input).shape());
    g.set(input, apply_op("Switch", {fits ? g.upstream() : hide_shape(g.upstream()), is_taken}).outputs[1]);
  }
}

}  // namespace runnel
