#include "runnel/rnn/cell.h"

#include <algorithm>

#include "runnel/graph/function_builder.h"
#include "runnel/graph/operators.h"
#include "runnel/nn/dropout.h"
#include "runnel/rnn/axes.h"
#include "runnel/variables/random_key.h"

namespace runnel::rnn {
namespace {

std::vector<StatePart> matrices(std::initializer_list<int64_t> sizes) {
  std::vector<StatePart> parts;
  for (const int64_t size : sizes) parts.push_back({.shape = {size}});
  return parts;
}

void check_state(const State& state, const std::vector<StatePart>& parts, std::string_view what) {
  if (state.size() != parts.size()) {
    throw InvalidArgument("{} has {} operands, but the cell's has {}", what, state.size(), parts.size());
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    const Shape expected = concatenate({unknown}, parts[i].shape);
    if (!state[i].shape().compatible_with(expected)) {
      throw InvalidArgument("operand {} of {} has shape {}, but the cell's has {}", i, what, state[i].shape(),
                            expected);
    }
  }
}

AnyOperand dropped(const AnyOperand& x, double rate, int64_t seed) {
  if (rate == 0) return x;
  const RandomKeyFold fold(x.scope(), constant(x.scope(), seed));
  return nn::dropout(x, rate);
}

}  // namespace

Cell::Cell(std::initializer_list<int64_t> state_sizes, StepFunction step, std::vector<Weights> weights)
    : Cell(CellDefinition{.state = matrices(state_sizes), .step = std::move(step), .weights = std::move(weights)}) {}

Cell::Cell(CellDefinition definition) : definition_(std::make_shared<const CellDefinition>(std::move(definition))) {
  if (!definition_->step) throw InvalidArgument("a cell needs a step function");
  for (const StatePart& part : definition_->state) {
    if (!part.shape.is_known()) throw InvalidArgument("the sizes of a cell's state must be known, not {}", part.shape);
  }
}

State Cell::zero_state(const AnyOperand& input, State start) const {
  check_min_rank(input, 1, "a cell's input", "[batch, ...]");
  for (const AnyOperand& given : start) {
    if (!given.shape().is_scalar() && !Shape{given.shape()[0]}.compatible_with({input.shape()[0]})) {
      throw InvalidArgument("an initial state of shape {} does not fit a batch of {}", given.shape(), input.shape()[0]);
    }
  }
  const std::vector<StatePart>& parts = definition_->state;
  for (size_t i = start.size(); i < parts.size(); ++i) {
    std::vector<AnyOperand> sizes{size_along(input, 0)};
    for (const int64_t size : parts[i].shape) sizes.push_back(constant<int32_t>(input.scope(), size));
    const DType dtype = parts[i].dtype == DType::invalid ? input.dtype() : parts[i].dtype;
    start.push_back(fill(pack(sizes), Tensor::zeros(dtype, {})));
  }
  check_state(start, parts, "the initial state");
  return start;
}

AnyOperand Cell::prepare(const AnyOperand& input) const {
  return definition_->prepare ? definition_->prepare(input) : input;
}

Step<> Cell::step_prepared(const AnyOperand& prepared, const State& state) const {
  check_state(state, definition_->state, "the state");
  Step<> next = definition_->step(prepared, state);
  check_state(next.state, definition_->state, "the state that the step gave");
  return next;
}

std::vector<AnyVariable> Cell::variables() const {
  std::vector<AnyVariable> all;
  for (const Weights& weights : definition_->weights) {
    for (const AnyVariable& variable : weights.variables()) {
      const auto is_it = [&](const AnyVariable& other) { return same_operand(other.handle(), variable.handle()); };
      if (std::ranges::none_of(all, is_it)) all.push_back(variable);
    }
  }
  return all;
}

Cell stacked(std::vector<Cell> cells) {
  if (cells.empty()) throw InvalidArgument("a stack needs at least one cell");
  CellDefinition stack{.prepare = cells[0].definition().prepare};
  for (const Cell& cell : cells) {
    stack.state = joined(std::move(stack.state), cell.definition().state);
    stack.weights = joined(std::move(stack.weights), cell.definition().weights);
  }
  stack.step = [cells = std::move(cells)](const AnyOperand& prepared, const State& state) {
    Step<> all;
    for (const Cell& cell : cells) {
      const auto first = state.begin() + std::ssize(all.state);
      const Step<> next = cell.step_prepared(all.output.valid() ? cell.prepare(all.output) : prepared,
                                             State(first, first + std::ssize(cell.definition().state)));
      all = {next.output, joined(all.state, next.state), joined(all.records, next.records)};
    }
    return all;
  };
  return Cell(std::move(stack));
}

Cell with_dropout(Cell cell, DropoutRates rates) {
  for (const double rate : {rates.input, rates.output, rates.state}) check_share(rate, "a dropout rate");
  CellDefinition wrapper = cell.definition();
  wrapper.prepare = [=](const AnyOperand& input) { return cell.prepare(dropped(input, rates.input, rates.seed)); };
  wrapper.step = [=](const AnyOperand& prepared, const State& state) {
    Step<> next = cell.step_prepared(prepared, state);
    next.output = dropped(next.output, rates.output, rates.seed);
    for (size_t i = 0; i < state.size(); ++i) {
      if (cell.definition().state[i].takes_dropout && floats.contains(state[i].dtype())) {
        next.state[i] = dropped(next.state[i], rates.state, rates.seed);
      }
    }
    return next;
  };
  return Cell(std::move(wrapper));
}

Cell with_residual(Cell cell, std::function<AnyOperand(const AnyOperand&, const AnyOperand&)> combine) {
  CellDefinition wrapper = cell.definition();
  wrapper.prepare = nullptr;  // The step needs the input as it came.
  wrapper.step = [cell = std::move(cell), combine = std::move(combine)](const AnyOperand& input, const State& state) {
    Step<> next = cell(input, state);
    next.output = combine ? combine(input, next.output) : input + next.output;
    return next;
  };
  return Cell(std::move(wrapper));
}

Cell on_device(Cell cell, std::string device) {
  CellDefinition wrapper = cell.definition();
  wrapper.prepare = [=](const AnyOperand& input) {
    const DeviceScope placed(input.scope(), device);
    return cell.prepare(input);
  };
  wrapper.step = [=](const AnyOperand& prepared, const State& state) {
    const DeviceScope placed(prepared.scope(), device);
    return cell.step_prepared(prepared, state);
  };
  return Cell(std::move(wrapper));
}

}  // namespace runnel::rnn
