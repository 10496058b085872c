#include "runnel/autodiff/reverse_sweep.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "runnel/autodiff/op_gradients.h"
#include "runnel/graph/call.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/graph.h"
#include "runnel/graph/op_spec.h"
#include "runnel/graph/scope.h"

namespace runnel {
namespace {

AnyOperand ones_shaped_like(const AnyOperand& y) {
  AnyOperand one = detail::to_operand(1, y.dtype(), &y.environment());
  if (y.shape().is_scalar()) return one;
  // Unlike OnesLike, this does not need the value of y once its shape is known.
  return apply_op("Fill", {apply_op("Shape", {y}).outputs[0], one}).outputs[0];
}

[[noreturn]] void throw_missing_gradient(const Op& op) {
  if (op.spec.traits.is_structure) throw_frames_unimplemented();
  throw NotFound("op {} has no gradient. To treat its result as a constant, pass that through stop_gradient.",
                 op.name());
}

class Sweep {
 public:
  Sweep(std::span<const ForwardOp> ops, std::span<const AnyOperand> xs, Environment& environment)
      : dependents_(dependents(ops, xs)),
        sources_(xs.begin(), xs.end()),
        graph_(dynamic_cast<Graph*>(&environment)),
        first_new_node_(graph_ ? graph_->node_count() : 0) {}

  void seed(const AnyOperand& y, const AnyOperand& dy) {
    if (is_needed(y)) terms_[OperandId(y)].push_back(dy.valid() ? dy : ones_shaped_like(y));
  }

  /// Every consumer of the op's outputs must have been passed already.
  void pass_back(const ForwardOp& op) {
    const auto has_terms = [&](const AnyOperand& output) { return terms_.contains(OperandId(output)); };
    const auto needed = [&](const AnyOperand& input) { return is_needed(input); };
    if (std::ranges::none_of(op.outputs, has_terms) || std::ranges::none_of(op.inputs, needed)) return;
    if (stops_gradient(*op.op)) return;
    try {
      differentiate(op);
    } catch (const Error&) {
      rethrow_with_context("the gradient of " + (op.node ? describe_node(op.node->name, *op.op) : op.op->name()));
    }
  }

  /// The sum of what has been passed back to an operand, or an invalid operand if nothing has.
  AnyOperand total(const AnyOperand& operand) {
    const auto entry = terms_.find(OperandId(operand));
    if (entry == terms_.end()) return {};
    std::vector<AnyOperand>& terms = entry->second;
    if (terms.size() > 1) terms = apply_op("AddN", terms).outputs;
    AnyOperand sum = terms[0];
    if (!sources_.contains(entry->first)) terms_.erase(entry);  // Frees an eager gradient as soon as it is used.
    return sum;
  }

 private:
  bool is_needed(const AnyOperand& operand) const { return dependents_.contains(OperandId(operand)); }

  void differentiate(const ForwardOp& op) {
    const GradientFunction& function = gradient_function(*op.op);
    if (!function) throw_missing_gradient(*op.op);
    std::optional<NameScope> name;
    if (op.node) name.emplace(*graph_, op.node->name + "_grad");
    std::vector<Gradient> upstream;
    for (const AnyOperand& output : op.outputs) upstream.emplace_back(total(output));
    std::vector<bool> needed;
    for (const AnyOperand& input : op.inputs) needed.push_back(is_needed(input));

    GradientContext context(*op.attrs, op.inputs, op.outputs, std::move(upstream), std::move(needed));
    function(context);
    for (int input = 0; input < context.input_count(); ++input) {
      const AnyOperand gradient = context.gradient(input).dense();
      if (context.needs(input) && gradient.valid()) add_term(op.inputs[input], gradient);
    }
  }

  void add_term(const AnyOperand& operand, const AnyOperand& gradient) {
    if (operand.dtype() != DType::resource) {
      if (gradient.dtype() != operand.dtype() || !gradient.shape().compatible_with(operand.shape())) {
        throw Internal("it gave {}{} for an input of {}{}", gradient.dtype(), gradient.shape(), operand.dtype(),
                       operand.shape());
      }
      // Shape inference cannot see that a gradient has the shape of its operand.
      if (graph_ && gradient.endpoint().node->id >= first_new_node_) {
        graph_->refine_shape(gradient.endpoint(), operand.shape());
      }
    }
    // Summing as they come keeps few eager terms alive, however often the operand was used.
    constexpr size_t max_terms = 32;
    std::vector<AnyOperand>& terms = terms_[OperandId(operand)];
    terms.push_back(gradient);
    if (terms.size() == max_terms) terms = apply_op("AddN", terms).outputs;
  }

  std::set<OperandId> dependents_;
  std::set<OperandId> sources_;
  std::map<OperandId, std::vector<AnyOperand>> terms_;
  Graph* graph_;  // Null for a tape.
  int first_new_node_;
};

}  // namespace

OperandId::OperandId(const AnyOperand& operand)
    : source(operand.is_eager() ? static_cast<const void*>(&operand.tensor()) : operand.endpoint().node),
      index(operand.is_eager() ? 0 : operand.endpoint().index) {}

// One pass in order would miss what a loop carries to its start.
std::set<OperandId> dependents(std::span<const ForwardOp> ops, std::span<const AnyOperand> xs) {
  std::multimap<OperandId, const ForwardOp*> consumers;
  for (const ForwardOp& op : ops) {
    if (stops_gradient(*op.op)) continue;
    for (const AnyOperand& input : op.inputs) consumers.emplace(OperandId(input), &op);
  }
  std::set<OperandId> found;
  std::vector<OperandId> pending;
  const auto reach = [&](std::span<const AnyOperand> operands) {
    for (const AnyOperand& operand : operands) {
      if (carries_gradient(operand.dtype()) && found.emplace(operand).second) pending.emplace_back(operand);
    }
  };
  for (reach(xs); !pending.empty();) {
    const auto [first, last] = consumers.equal_range(pending.back());
    pending.pop_back();
    for (auto use = first; use != last; ++use) reach(use->second->outputs);
  }
  return found;
}

void throw_frames_unimplemented() {
  throw Unimplemented("gradients do not flow through loops of Enter and Exit. Use a While, as while_loop does.");
}

bool carries_gradient(DType dtype) { return (floats | complexes | DType::resource | DType::variant).contains(dtype); }

bool stops_gradient(const Op& op) {
  const auto* function = gradient_function(op).target<void (*)(GradientContext&)>();
  return function && *function == no_gradient;
}

void check_sweep_arguments(std::span<const AnyOperand> ys, std::span<const AnyOperand> xs,
                           std::span<const AnyOperand> dys) {
  if (ys.empty()) throw InvalidArgument("a gradient needs at least one y");
  if (!dys.empty() && dys.size() != ys.size()) {
    throw InvalidArgument("there are {} dys for {} ys. Give one for each, or none.", dys.size(), ys.size());
  }
  const auto check_environment = [&](const AnyOperand& operand) {
    if (&operand.environment() != &ys[0].environment()) {
      throw InvalidArgument("{} belongs to another graph or eager context than the first y", operand);
    }
  };
  std::ranges::for_each(ys, check_environment);
  std::ranges::for_each(xs, check_environment);
  for (size_t i = 0; i < dys.size(); ++i) {
    if (!dys[i].valid()) continue;
    check_environment(dys[i]);
    if (ys[i].dtype() == DType::resource) continue;
    if (dys[i].dtype() != ys[i].dtype() || !dys[i].shape().compatible_with(ys[i].shape())) {
      throw InvalidArgument("dy {} is {}{}, but must match its y, which is {}{}", i, dys[i].dtype(), dys[i].shape(),
                            ys[i].dtype(), ys[i].shape());
    }
  }
}

std::vector<AnyOperand> reverse_sweep(std::span<const ForwardOp> ops, std::span<const AnyOperand> ys,
                                      std::span<const AnyOperand> xs, std::span<const AnyOperand> dys) {
  Sweep sweep(ops, xs, ys[0].environment());
  for (size_t i = 0; i < ys.size(); ++i) sweep.seed(ys[i], dys.empty() ? AnyOperand() : dys[i]);
  std::for_each(ops.rbegin(), ops.rend(), [&](const ForwardOp& op) { sweep.pass_back(op); });
  std::vector<AnyOperand> gradients;
  gradients.reserve(xs.size());
  for (const AnyOperand& x : xs) gradients.push_back(sweep.total(x));
  return gradients;
}

}  // namespace runnel
