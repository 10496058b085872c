#include "runnel/autodiff/structure_gradients.h"

#include <algorithm>
#include <deque>

#include "runnel/autodiff/backward_function.h"
#include "runnel/graph/call.h"
#include "runnel/graph/custom_gradient.h"
#include "runnel/graph/extension.h"

namespace runnel {
namespace {

/// The gradient of a call or of a choice between branches.
class FunctionsGradient {
 public:
  explicit FunctionsGradient(GradientContext& g)
      : g_(g),
        library_(library_of(*g.output().endpoint().node->graph)),
        structure_(fullest_form(*g.output().endpoint().node), library_) {
    for (int output = 0; output < g.output_count(); ++output) {
      if (!g.has_upstream(output)) continue;
      seeded_results_.push_back(output);
      dys_.push_back(g.upstream(output));
    }
    for (int input = structure_.first_argument(); input < g.input_count(); ++input) {
      if (g.needs(input)) needed_.push_back(input);
    }
  }

  void through_call() {
    differentiate(BackwardFunction::Form::as_computed);
    const std::vector<Gradient> gradients = call_backward(0);
    for (size_t i = 0; i < needed_.size(); ++i) {
      gradients[i].is_sparse() ? g_.set_sparse(needed_[i], gradients[i].slices())
                               : g_.set(needed_[i], gradients[i].dense());
    }
  }

  void through_branches() {
    if (needed_.empty()) return;  // Only the predicate depends on a source.
    differentiate(BackwardFunction::Form::dense);
    std::vector<FlatFunction> branches;
    branches.reserve(copies_.size());
    for (size_t branch = 0; branch < copies_.size(); ++branch) {
      branches.emplace_back([this, branch](std::span<const AnyOperand>) {
        Operands dense;
        for (const Gradient& gradient : call_backward(branch)) dense.push_back(gradient.dense());
        return dense;
      });
    }
    auto& here = static_cast<Graph&>(current_environment(*structure_.node.graph));
    const Operands gradients = add_branches(here, structure_.selector(), g_.input(0), branches).outputs;
    for (size_t i = 0; i < needed_.size(); ++i) g_.set(needed_[i], gradients[i]);
  }

 private:
  AnyOperand argument(const Function& function, int input) const {
    return AnyOperand(Endpoint{function.arguments[input - structure_.first_argument()], 0});
  }

  void differentiate(BackwardFunction::Form form) {
    for (const int input : needed_) {
      const AnyOperand so_far =
          is_plain(g_.input(input).dtype()) ? AnyOperand() : Sweep::current().take_dense(g_.input(input));
      if (!so_far.valid()) continue;
      seeded_inputs_.push_back(input);
      dys_.push_back(so_far);
    }
    for (const auto& function : structure_.functions) add_backward(*function, form);
    keep_values();
  }

  void add_backward(const Function& original, BackwardFunction::Form form) {
    Function& copy = *copies_.emplace_back(copy_function(original, structure_.arguments(), library_));
    Operands seeded;
    for (const int output : seeded_results_) seeded.emplace_back(copy.results[output]);
    ForwardCode& code = codes_.emplace_back(ForwardCode::of(copy, original, seeded));
    for (int input = structure_.first_argument(); input < g_.input_count(); ++input) {
      code.outside.emplace(argument(copy, input).endpoint(), g_.input(input));
    }
    for (const int input : seeded_inputs_) seeded.push_back(argument(copy, input));
    std::vector<Seed> seeds;
    for (size_t i = 0; i < seeded.size(); ++i) seeds.push_back({seeded[i], dys_[i]});
    Operands xs;
    for (const int input : needed_) xs.push_back(argument(copy, input));
    backwards_.emplace_back(code, library_, seeds, xs, form);
  }

  /// Makes each value that a backward function needs a result. The other branches give fillers in its place.
  void keep_values() {
    for (size_t branch = 0; branch < copies_.size(); ++branch) {
      std::map<Endpoint, int>& places = result_places_.emplace_back();
      std::vector<Endpoint>& results = copies_[branch]->results;
      for (int i = 0; i < std::ssize(results); ++i) places.emplace(origin(results[i]), i);
      for (const Endpoint value : backwards_[branch].kept()) {
        if (!places.emplace(value, results.size()).second) continue;
        const std::string name = fmt::format("filler_{}", results.size());
        for (const auto& copy : copies_) {
          copy->results.push_back(copy == copies_[branch] ? value : add_filler(copy->body, name, value.info().dtype));
        }
      }
    }
    const bool keeps_more = copies_[0]->results.size() > structure_.node.outputs.size();
    keeper_ = keeps_more ? &extend(structure_, copies_, {}, library_) : &structure_.node;
  }

  std::vector<Gradient> call_backward(size_t branch) const {
    Operands kept;
    for (const Endpoint value : backwards_[branch].kept()) {
      kept.emplace_back(Endpoint{keeper_, result_places_[branch].at(value)});
    }
    return backwards_[branch].call(dys_, kept);
  }

  GradientContext& g_;
  Graph& library_;
  Structure structure_;
  std::vector<int> needed_;
  // `dys_` are the gradients of these results, and then what these inputs have so far.
  std::vector<int> seeded_results_;
  std::vector<int> seeded_inputs_;
  Operands dys_;

  // One of each for each function.
  std::vector<std::shared_ptr<Function>> copies_;
  std::deque<ForwardCode> codes_;
  std::deque<BackwardFunction> backwards_;
  std::vector<std::map<Endpoint, int>> result_places_;
  const Node* keeper_ = nullptr;
};

/// `gradient` is the function that a library names as that of the one which `call` calls.
void call_named_gradient(GradientContext& g, const Node& call, const FunctionName& gradient) {
  Operands inputs(call.inputs.begin(), call.inputs.end());
  for (int output = 0; output < g.output_count(); ++output) inputs.push_back(g.upstream(output));
  Graph& library = library_of(*call.graph);
  const std::vector<Endpoint>& results = library.function(gradient)->results;
  if (results.size() != call.inputs.size()) {
    throw InvalidArgument("function '{}' gives {} gradients for {} arguments", gradient.name, results.size(),
                          call.inputs.size());
  }
  const Operands gradients =
      add_call_of(*call.graph, gradient, call.op->signature.is_stateful, inputs, {results.begin(), results.end()})
          .outputs;
  for (int input = 0; input < g.input_count(); ++input) g.set(input, gradients[input]);
}

/// The same value, of which nothing is known but its type.
AnyOperand hide_shape(const AnyOperand& value) {
  return apply_op("PlaceholderWithDefault", {value}, {{"shape", Shape::unknown_rank()}}).outputs[0];
}

}  // namespace

void call_gradient(GradientContext& g) {
  const Node& call = *g.output().endpoint().node;
  const std::optional<FunctionName> named = custom_gradient(library_of(*call.graph), g.attr<FunctionName>("f"));
  named ? call_named_gradient(g, call, *named) : FunctionsGradient(g).through_call();
}

void branch_gradient(GradientContext& g) { FunctionsGradient(g).through_branches(); }

// Zeros like a dead output are dead too, so exactly one input of the Merge is live.
void switch_gradient(GradientContext& g) { g.set(0, apply_op("Merge", {g.upstream(0), g.upstream(1)}).outputs[0]); }

void merge_gradient(GradientContext& g) {
  const AnyOperand& taken = g.output(1);
  for (int input = 0; input < g.input_count(); ++input) {
    if (!g.needs(input)) continue;
    const AnyOperand is_taken = apply_op("Equal", {taken, taken.environment().constant(scalar(input))}).outputs[0];
    const bool fits = g.upstream().shape().compatible_with(g.input(input).shape());
    g.set(input, apply_op("Switch", {fits ? g.upstream() : hide_shape(g.upstream()), is_taken}).outputs[1]);
  }
}

}  // namespace runnel
