#include "runnel/autodiff/reverse_sweep.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <ranges>

#include "runnel/autodiff/op_gradients.h"
#include "runnel/autodiff/structure_gradients.h"
#include "runnel/graph/call.h"
#include "runnel/graph/function_builder.h"
#include "runnel/graph/scope.h"

namespace runnel {
namespace {

thread_local Sweep* innermost_sweep = nullptr;

AnyOperand ones_shaped_like(const AnyOperand& y) {
  AnyOperand one = detail::to_operand(1, y.dtype(), &y.environment());
  if (y.shape().is_scalar()) return one;
  // Unlike OnesLike, this does not need the value of y once its shape is known.
  return apply_op("Fill", {apply_op("Shape", {y}).outputs[0], one}).outputs[0];
}

/// A graph may have been saved with gradients in it, so its sweeps are numbered by its size and not by a counter.
std::string new_sweep_name(const Graph* graph) {
  static std::atomic<int64_t> tapes = 0;
  return graph != nullptr ? fmt::format("sweep_{}", graph->node_count()) : fmt::format("tape_{}", ++tapes);
}

void call_gradient_function(const ForwardOp& op, GradientContext& context) {
  if (!op.frame_nodes.empty()) return frame_gradient(context, op);
  if (has_given_gradient(*op.attrs)) return given_gradient(context);
  const GradientFunction& function = gradient_function(*op.op);
  if (!function) {
    throw NotFound("op {} has no gradient. To treat its result as a constant, pass that through stop_gradient.",
                   op.op->name());
  }
  function(context);
}

void check_outside_frames(std::span<const ForwardOp> ops, std::span<const AnyOperand> xs) {
  for (const ForwardOp& op : ops) {
    if (op.frame_nodes.empty()) continue;
    for (const AnyOperand& x : xs) {
      if (std::ranges::binary_search(op.frame_nodes, x.endpoint().node->id, {}, &Node::id)) {
        throw InvalidArgument("{} is inside a loop, and has a value on each pass. Use what its Enter takes.", x);
      }
    }
  }
}

}  // namespace

Sweep::Sweep(std::span<const ForwardOp> ops, std::span<const AnyOperand> xs, Environment& environment)
    : ops_(ops),
      xs_(xs),
      dependents_(dependents(ops, xs)),
      sources_(xs.begin(), xs.end()),
      graph_(dynamic_cast<Graph*>(&current_environment(environment))),
      first_new_node_(graph_ ? graph_->node_count() : 0),
      outer_(innermost_sweep),
      name_(outer_ ? outer_->name_ : new_sweep_name(graph_)) {
  check_outside_frames(ops, xs);
  innermost_sweep = this;
}

Sweep::~Sweep() { innermost_sweep = outer_; }

Sweep& Sweep::current() {
  if (innermost_sweep == nullptr)
    throw FailedPrecondition("only gradients() or a tape can call this gradient function");
  return *innermost_sweep;
}

void Sweep::seed(const AnyOperand& y, const AnyOperand& dy) {
  if (is_needed(y)) sums_[place_of_sum(y)].add(dy.valid() ? dy : ones_shaped_like(y));
}

std::vector<Gradient> Sweep::run() {
  for (const ForwardOp& op : std::views::reverse(ops_)) pass_back(op);
  std::vector<Gradient> gradients;
  gradients.reserve(xs_.size());
  for (const AnyOperand& x : xs_) gradients.push_back(total(x));
  return gradients;
}

AnyOperand Sweep::take_dense(const AnyOperand& operand) {
  const auto entry = sums_.find(place_of_sum(operand));
  return entry == sums_.end() ? AnyOperand() : entry->second.take_dense();
}

bool Sweep::is_within(const Function& function) const {
  return function_ == &function || (outer_ != nullptr && outer_->is_within(function));
}

/// The copies of a list or a handle share one sum, so that sparse terms meet the dense one that they can be added to.
OperandId Sweep::place_of_sum(AnyOperand operand) const {
  const bool is_container = operand.dtype() == DType::variant || operand.dtype() == DType::resource;
  while (is_container && !operand.is_eager() && !sources_.contains(OperandId(operand)) &&
         operand.endpoint().node->op->name() == "Identity") {
    operand = AnyOperand(operand.endpoint().node->inputs[0]);
  }
  return OperandId(operand);
}

/// Every consumer of the op's outputs must have been passed already.
void Sweep::pass_back(const ForwardOp& op) {
  const auto has_terms = [&](const AnyOperand& output) { return sums_.contains(OperandId(output)); };
  const auto needed = [&](const AnyOperand& input) { return is_needed(input); };
  if (std::ranges::none_of(op.outputs, has_terms) || std::ranges::none_of(op.inputs, needed)) return;
  if (stops_gradient(*op.op)) return;
  try {
    differentiate(op);
  } catch (const Error&) {
    rethrow_with_context("the gradient of " + (op.node ? describe_node(op.node->name, *op.op) : op.op->name()));
  }
}

void Sweep::differentiate(const ForwardOp& op) {
  std::optional<NameScope> name;
  if (op.node) name.emplace(*graph_, op.node->name + "_grad");
  std::vector<Gradient> upstream;
  for (const AnyOperand& output : op.outputs) upstream.push_back(total(output));
  if (std::ranges::none_of(upstream, &Gradient::valid)) return;
  std::vector<bool> needed;
  for (const AnyOperand& input : op.inputs) needed.push_back(is_needed(input));

  GradientContext context(*op.attrs, op.inputs, op.outputs, std::move(upstream), std::move(needed));
  call_gradient_function(op, context);
  for (int input = 0; input < context.input_count(); ++input) {
    if (context.needs(input) && context.gradient(input).valid()) add_term(op.inputs[input], context.gradient(input));
  }
}

void Sweep::add_term(const AnyOperand& operand, const Gradient& gradient) {
  if (operand.dtype() != DType::resource && !gradient.is_sparse()) {
    const AnyOperand dense = gradient.dense();
    if (dense.dtype() != operand.dtype() || !dense.shape().compatible_with(operand.shape())) {
      // A graph holds an op whose inputs do not fit until a run reaches it, so the fault may lie on either side.
      throw InvalidArgument(
          "it gave {}{} for an input of {}{}. Either the op cannot run on inputs of these shapes, or its gradient "
          "function is wrong.",
          dense.dtype(), dense.shape(), operand.dtype(), operand.shape());
    }
    note_shape(operand, dense);
  }
  sums_[place_of_sum(operand)].add(gradient);
}

/// The sum of what has been passed back to an operand, which is invalid if nothing has.
Gradient Sweep::total(const AnyOperand& operand) {
  const auto entry = sums_.find(OperandId(operand));
  if (entry == sums_.end()) return {};
  Gradient sum = entry->second.total();
  if (!sources_.contains(entry->first)) sums_.erase(entry);  // Frees an eager gradient as soon as it is used.
  return sum;
}

/// Shape inference cannot see that a gradient has the shape of its operand.
void Sweep::note_shape(const AnyOperand& operand, const AnyOperand& dense) const {
  if (&dense.environment() == graph_ && dense.endpoint().node->id >= first_new_node_) {
    graph_->refine_shape(dense.endpoint(), operand.shape());
  }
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

std::vector<Gradient> reverse_sweep(std::span<const ForwardOp> ops, std::span<const AnyOperand> ys,
                                    std::span<const AnyOperand> xs, std::span<const AnyOperand> dys) {
  Sweep sweep(ops, xs, ys[0].environment());
  for (size_t i = 0; i < ys.size(); ++i) sweep.seed(ys[i], dys.empty() ? AnyOperand() : dys[i]);
  return sweep.run();
}

std::vector<AnyOperand> made_dense(std::span<const Gradient> gradients, std::span<const AnyOperand> xs) {
  std::vector<AnyOperand> dense;
  for (size_t i = 0; i < xs.size(); ++i) {
    const AnyOperand& made = dense.emplace_back(gradients[i].dense());
    if (!gradients[i].is_sparse() || made.is_eager()) continue;
    made.endpoint().node->graph->refine_shape(made.endpoint(), describe_gradient(xs[i]).shape);
  }
  return dense;
}

ValueInfo describe_gradient(const AnyOperand& operand) {
  ValueInfo info = describe_operand(operand);
  if (info.dtype != DType::resource) return info;
  return info.contents.empty() ? ValueInfo()
                               : ValueInfo{.dtype = info.contents[0].dtype, .shape = info.contents[0].shape};
}

}  // namespace runnel
