#include "runnel/autodiff/backward_function.h"

#include <algorithm>

#include "runnel/graph/call.h"
#include "runnel/graph/scope.h"
#include "runnel/graph/zero_gradient.h"

namespace runnel {
namespace {

constexpr int parts_of_slices = 3;

/// Whether the op's result is far smaller than its input, and so better kept. A list that was kept could no longer be
/// changed in place, either.
bool is_summary(const Op& op) {
  const std::string& name = op.name();
  return name == "Shape" || name == "Rank" || name == "Size" || name == "TensorListLength" ||
         name == "TensorListElementShape";
}

const Tensor* constant_value(Endpoint value) {
  if (value.node->op->name() == "Const") return &value.node->attrs.get<Tensor>("value");
  const ValueInfo& info = value.info();
  return info.value.valid() && !info.value_is_partial ? &info.value : nullptr;
}

}  // namespace

ForwardCode ForwardCode::of(Function& copy, const Function& original, std::span<const AnyOperand> results) {
  if (Sweep::current().is_within(original)) {
    throw Unimplemented("gradients do not flow through function '{}', which calls itself", original.name);
  }
  return {.graph = &copy.body, .ops = forward_ops(results), .function = &original};
}

bool ForwardCode::starts_pass(const Node& node) const {
  return is_op_or_ref(node, "Switch") && node.inputs[1] == predicate;
}

Endpoint ForwardCode::origin_of(Endpoint value) const {
  value = origin(value);
  while (starts_pass(*value.node) || is_op_or_ref(*value.node, "NextIteration")) value = origin(value.node->inputs[0]);
  return value;
}

BackwardFunction::BackwardFunction(const ForwardCode& forward, Graph& library, std::span<const Seed> seeds,
                                   std::span<const AnyOperand> xs, Form form)
    : FunctionBuilder(library), forward_(forward), frames_(*forward.graph) {
  std::vector<ValueInfo> parameters;
  for (const Seed& seed : seeds) parameters.emplace_back(describe_gradient(seed.value)).dtype = seed.gradient.dtype();
  trace(parameters, [&](std::span<const AnyOperand> gradients) {
    Sweep sweep(forward.ops, xs, body());
    sweep.set_function(forward.function);
    for (size_t i = 0; i < seeds.size(); ++i) sweep.seed(seeds[i].value, gradients[i]);
    return flatten(sweep.run(), xs, form);
  });
  const Operands captures = captured();
  name_ = finish((forward.function ? forward.function->name : "loop") + "_gradient", captures);
  for (const AnyOperand& value : captures) {
    if (!is_forward(value)) {
      arguments_.push_back(value);
    } else if (const auto outside = forward.outside.find(value.endpoint()); outside != forward.outside.end()) {
      arguments_.push_back(outside->second);
    } else {
      arguments_.emplace_back();
      kept_.push_back(value.endpoint());
    }
  }
}

Operands BackwardFunction::flatten(const std::vector<Gradient>& gradients, std::span<const AnyOperand> xs, Form form) {
  Operands flat;
  for (size_t i = 0; i < xs.size(); ++i) {
    const size_t before = flat.size();
    if (gradients[i].is_sparse() && form == Form::as_computed) {
      const IndexedSlices& slices = gradients[i].slices();
      flat.insert(flat.end(), {slices.values, slices.indices, slices.dense_shape});
    } else if (gradients[i].valid() || form == Form::dense) {
      flat.push_back(gradients[i].valid() ? gradients[i].dense() : zero_gradient(xs[i]));
    }
    result_counts_.push_back(static_cast<int>(flat.size() - before));
  }
  return flat;
}

std::vector<Gradient> BackwardFunction::call(Operands seeds, std::span<const AnyOperand> kept) const {
  if (results().empty()) return std::vector<Gradient>(result_counts_.size());
  Operands inputs = std::move(seeds);
  auto next_kept = kept.begin();
  for (const AnyOperand& argument : arguments_) inputs.push_back(argument.valid() ? argument : *next_kept++);
  const Operands flat = add_call_of(inputs[0].environment(), name_, is_stateful(), inputs, results()).outputs;
  std::vector<Gradient> gradients;
  auto next = flat.begin();
  for (const int count : result_counts_) {
    if (count == parts_of_slices) {
      gradients.emplace_back(IndexedSlices{next[0], next[1], next[2]});
    } else {
      gradients.emplace_back(count == 0 ? AnyOperand() : *next);
    }
    next += count;
  }
  return gradients;
}

bool BackwardFunction::is_forward(const AnyOperand& operand) {
  return &operand.environment() == forward_.graph && frames_.frame_of(*operand.endpoint().node) == forward_.frame;
}

Results BackwardFunction::apply(const Op& op, std::span<const AnyOperand> inputs, Attrs attrs) {
  if (!is_summary(op) || inputs.size() != 1 || !is_forward(inputs[0])) {
    return FunctionBuilder::apply(op, inputs, std::move(attrs));
  }
  const Endpoint value = forward_.origin_of(inputs[0].endpoint());
  if (forward_.outside.contains(value) && !value.info().shape.is_known()) {
    return FunctionBuilder::apply(op, inputs, std::move(attrs));
  }
  const Node& summary =
      add_forward(*forward_.graph, name_beside(value, op.name()), op.name(), {value}, std::move(attrs));
  const AnyOperand result = capture(AnyOperand(Endpoint{&summary, 0}));
  return {.outputs = {result}, .operation = Operation(*result.endpoint().node)};
}

AnyOperand BackwardFunction::capture(const AnyOperand& operand) {
  if (!is_forward(operand)) return FunctionBuilder::capture(operand);
  const Endpoint value = forward_.origin_of(operand.endpoint());
  if (const auto found = stand_ins_.find(value); found != stand_ins_.end()) return found->second;
  const NoControlDependencies unordered(body());
  const HoldExactName hold(body());
  return stand_ins_[value] = stand_in(value);
}

AnyOperand BackwardFunction::add_backward(std::string_view op, const Operands& inputs, Attrs attrs, int output) {
  return FunctionBuilder::apply(op_named(op), inputs, std::move(attrs)).outputs[output];
}

AnyOperand BackwardFunction::add_constant(const Tensor& value) {
  return add_backward("Const", {}, {{"dtype", value.dtype()}, {"value", value}});
}

AnyOperand BackwardFunction::stand_in(Endpoint value) {
  if (const Tensor* constant = constant_value(value)) return add_constant(*constant);
  const Node& node = *value.node;
  if (is_op_or_ref(node, "Switch")) {
    return add_backward("Switch", {AnyOperand(node.inputs[0]), AnyOperand(node.inputs[1])}, {}, value.index);
  }
  std::vector<Guard> guards = frames_.guards_of(value);
  std::erase_if(guards, [&](const Guard& guard) {
    return frames_.frame_of(*guard.predicate.node) != forward_.frame ||
           (forward_.frame != nullptr && guard.predicate == origin(forward_.predicate));
  });
  return guards.empty() ? FunctionBuilder::capture(AnyOperand(value)) : keep_guarded(value, guards);
}

/// A value on a branch that was not taken cannot be passed or stored. A filler goes in its place, along with a note.
AnyOperand BackwardFunction::keep_guarded(Endpoint value, const std::vector<Guard>& guards) {
  Graph& graph = *forward_.graph;
  const std::string name = name_beside(value, "or_filler");
  std::vector<Endpoint> choices{value};
  for (const Guard& guard : guards) {
    const std::string prefix = fmt::format("{}/{}", name, choices.size());
    const Endpoint filler = add_filler(graph, prefix, value.info().dtype, {guard.predicate.node});
    choices.push_back({&add_forward(graph, prefix + "/Switch", "Switch", {filler, guard.predicate}), 1 - guard.output});
  }
  const Node& merge = add_forward(graph, name, "Merge", std::move(choices));
  const auto output = [&](int index) { return FunctionBuilder::capture(AnyOperand(Endpoint{&merge, index})); };
  const AnyOperand was_live = add_backward("Equal", {output(1), add_constant(scalar(0))});
  AnyOperand restored = add_backward("Switch", {output(0), was_live}, {}, 1);
  body().refine_shape(restored.endpoint(), value.info().shape);
  return restored;
}

}  // namespace runnel
