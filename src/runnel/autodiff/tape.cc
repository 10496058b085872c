#include "runnel/autodiff/tape.h"

#include <algorithm>
#include <deque>
#include <map>

#include "runnel/autodiff/op_gradients.h"
#include "runnel/autodiff/reverse_sweep.h"
#include "runnel/graph/call.h"
#include "runnel/graph/op_spec.h"

namespace runnel {
namespace {

void check_eager(const AnyOperand& operand) {
  if (!operand.environment().is_eager()) {
    throw InvalidArgument("a tape is for eager operands, but {} is in a graph. Call gradients() for it.", operand);
  }
}

class Pause {
 public:
  explicit Pause(bool& paused) : paused_(paused) { paused_ = true; }
  ~Pause() { paused_ = false; }
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;

 private:
  bool& paused_;
};

}  // namespace

struct Tape::State {
  bool follows(const AnyOperand& operand) const {
    return operand.dtype() == DType::resource || followed.contains(OperandId(operand));
  }
  void follow(const AnyOperand& operand) { followed.emplace(OperandId(operand), operand); }

  std::map<OperandId, AnyOperand> followed;  // Holding an operand keeps its id from being reused.
  std::vector<ForwardOp> ops;
  std::deque<Attrs> attrs;  // Those of `ops`, at addresses that last.
  bool paused = false;
};

Tape::Tape() : state_(std::make_unique<State>()) {}

Tape::~Tape() = default;

void Tape::watch(const AnyOperand& x) {
  check_eager(x);
  if (!carries_gradient(x.dtype())) {
    throw InvalidArgument("{} tensors have no gradients. Cast to a floating-point type, and watch that.", x.dtype());
  }
  state_->follow(x);
}

std::vector<AnyOperand> Tape::gradient(std::span<const AnyOperand> ys, std::span<const AnyOperand> xs,
                                       std::span<const AnyOperand> dys) {
  const std::vector<Gradient> found = sparse_gradient(ys, xs, dys);
  const Pause pause(state_->paused);
  return made_dense(found, xs);
}

std::vector<Gradient> Tape::sparse_gradient(std::span<const AnyOperand> ys, std::span<const AnyOperand> xs,
                                            std::span<const AnyOperand> dys) {
  check_sweep_arguments(ys, xs, dys);
  check_eager(ys[0]);
  for (size_t i = 0; i < xs.size(); ++i) {
    // Some of its uses may be on the tape and others not, which would give a wrong gradient.
    if (!state_->follows(xs[i])) {
      throw InvalidArgument("source {} of the gradient, {}{}, is not watched. Call watch() on it before it is used.", i,
                            xs[i].dtype(), xs[i].shape());
    }
  }
  const Pause pause(state_->paused);
  return reverse_sweep(state_->ops, ys, xs, dys);
}

void Tape::record(const Op& op, const Attrs& attrs, std::span<const AnyOperand> inputs,
                  std::span<const AnyOperand> outputs) {
  State& tape = *state_;
  // Other ops that pass no gradient are kept, since their results may be sources, and they may yet be given one.
  if (tape.paused || (op.spec.traits.is_identity && stops_gradient(op))) return;
  if (std::ranges::none_of(inputs, [&](const AnyOperand& input) { return tape.follows(input); })) return;
  bool is_differentiable = false;
  for (const AnyOperand& output : outputs) {
    if (!carries_gradient(output.dtype())) continue;
    tape.follow(output);
    is_differentiable = true;
  }
  if (!is_differentiable) return;
  // The caller may refill its memory before the gradient is taken. An identity gives a copy that tapes can follow.
  std::vector<AnyOperand> kept(inputs.begin(), inputs.end());
  for (AnyOperand& input : kept) {
    const bool is_borrowed = !input.is_on_gpu() && input.tensor().is_borrowed();
    if (is_borrowed && !op.spec.traits.is_identity) input = apply_op("Identity", {input}).outputs[0];
  }
  tape.ops.push_back({.op = &op,
                      .attrs = &tape.attrs.emplace_back(attrs),
                      .node = nullptr,
                      .inputs = std::move(kept),
                      .outputs = {outputs.begin(), outputs.end()}});
}

}  // namespace runnel
