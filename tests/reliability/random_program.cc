#include "reliability/random_program.h"

#include <cmath>

#include "reliability/dice.h"
#include "runnel/api/nn.h"
#include "runnel/autodiff/tape.h"
#include "runnel/graph/control_flow.h"
#include "runnel/graph/operators.h"

namespace runnel {
namespace {

using Operands = std::vector<AnyOperand>;

Tensor random_matrix(const Shape& shape, uint64_t seed, float scale = 1) {
  Dice dice(seed);
  Tensor matrix(DType::float32, shape);
  for (float& value : matrix.values<float>()) value = scale * (static_cast<float>(dice.below(2001)) / 1000 - 1);
  return matrix;
}

/// What every block of a program can see.
struct Surroundings {
  const std::vector<AnyVariable>& variables;
  bool is_smooth;
  /// An int32 scalar that is not negative: the program's input, or the number of a loop's pass.
  AnyOperand number;
  int depth = 0;
};

/// A straight run of steps, each of which adds a value to those that later ones choose from.
class Block {
 public:
  Block(uint64_t seed, Surroundings around, Operands values)
      : dice_(seed), around_(std::move(around)), values_(std::move(values)) {
    for (int64_t steps = 2 + dice_.below(around_.depth == 0 ? 16 : 5); steps > 0; --steps) values_.push_back(step());
  }

  const AnyOperand& last() const { return values_.back(); }
  const AnyOperand& any() { return dice_.percent(50) ? last() : dice_.among(values_); }
  AnyOperand result(const Shape& shape) { return fitted(last(), shape); }

  /// Does `effect` after all that have been done so.
  AnyOperand in_order(const std::function<AnyOperand()>& effect) {
    const ControlDependencies after(scope(), last_effect_);
    AnyOperand value = effect();
    last_effect_ = {value};
    return value;
  }

 private:
  Scope scope() const { return around_.number.scope(); }

  AnyOperand weights(const Shape& shape, int64_t terms = 1) {
    return constant(scope(), random_matrix(shape, dice_.bits(), 1 / std::sqrt(static_cast<float>(terms))));
  }

  AnyOperand fitted(AnyOperand x, const Shape& shape) {
    const Shape from = x.shape();
    if (from[0] != shape[0]) x = matmul(weights({shape[0], from[0]}, from[0]), x);
    return from[1] == shape[1] ? x : matmul(x, weights({from[1], shape[1]}, from[1]));
  }

  AnyOperand partner(const Shape& shape) {
    Operands alike;
    std::ranges::copy_if(values_, std::back_inserter(alike), [&](const AnyOperand& x) { return x.shape() == shape; });
    return alike.empty() ? fitted(any(), shape) : dice_.among(alike);
  }

  AnyOperand step() {
    constexpr int max_depth = 2;
    const AnyOperand x = any();
    const int64_t kind = dice_.below(around_.depth < max_depth ? 14 : 12);
    if (kind < 5) return arithmetic(x);
    if (kind < 7) return product(x);
    if (kind < 10) return moved(x);
    return in_order([&] { return kind < 12 ? with_variable(x) : with_control_flow(x); });
  }

  AnyOperand arithmetic(const AnyOperand& x) {
    const AnyOperand y = partner(x.shape());
    const int64_t axis = dice_.below(2);
    switch (dice_.below(around_.is_smooth ? 10 : 13)) {
      case 0:
        return math::tanh(x);
      case 1:
        return math::sigmoid(x) * y;
      case 2:
        return x + y;
      case 3:
        return 0.5F * x - y;
      case 4:
        return math::add_n({x, y, x}) * 0.25F;
      case 5:
        return x + weights({x.shape()[1]});
      case 6:
        return x - math::reduce_mean(y, axis, {.keep_dims = true});
      case 7:
        return nn::softmax(x);
      case 8:
        return x + zeros_like(y);
      case 9:
        return x * math::rsqrt(math::reduce_mean(x * x, axis, {.keep_dims = true}) + 1);
      case 10:
        return nn::relu(x);
      case 11:
        return math::minimum(x, y);
      default:
        return math::reduce_max(x, axis, {.keep_dims = true}) - y;
    }
  }

  AnyOperand product(const AnyOperand& x) {
    const int64_t columns = x.shape()[1];
    const int64_t rows = x.shape()[0];
    if (dice_.percent(40)) return matmul(x, weights({columns, dice_.pick<int64_t>({1, 5, 32, columns})}, columns));
    const AnyOperand y = math::tanh(partner(x.shape()));
    if (rows > columns) return matmul(x, y, {.transpose_a = true}) / static_cast<float>(rows);
    return matmul(x, y, {.transpose_b = true}) / static_cast<float>(columns);
  }

  AnyOperand moved(const AnyOperand& x) {
    constexpr int64_t max_elements = 60'000;
    const int64_t axis = dice_.below(2);
    const int64_t rows = x.shape()[0];
    const int64_t columns = x.shape()[1];
    const int64_t row = dice_.below(rows);
    switch (dice_.below(x.shape().size() * 2 > max_elements ? 8 : 10)) {
      case 0:
        return identity(x);
      case 1:
        return transpose(x, {1, 0});
      case 2:
        return reshape(x, {columns, rows});
      case 3:
        return reverse(x, {axis});
      case 4:
        return slice(x, {row / 2, axis * (columns / 3)}, {rows - row, columns - axis * (columns / 3)});
      case 5:
        return gather(x, {row, int64_t{0}, row}, 0);
      case 6:
        return tensor_scatter_update(x, {{row}}, weights({1, columns}));
      case 7:
        return expand_dims(x[around_.number % static_cast<int32_t>(rows)], 0);
      case 8:
        return concat({x, partner(x.shape())}, axis);
      default:
        return pad(x, {{1, 0}, {0, 2}});
    }
  }

  AnyOperand with_variable(const AnyOperand& x) {
    const AnyVariable& variable = dice_.among(around_.variables);
    const AnyOperand value = stop_gradient(math::tanh(fitted(x, variable.shape())));
    const AnyOperand before = variable.read();
    const int64_t kind = dice_.below(5);
    if (kind == 0) return before * value;
    const ControlDependencies after_read(scope(), {before});
    const Operation update = kind == 1   ? variable.assign(value)
                             : kind == 2 ? variable.assign(partner(variable.shape()))
                             : kind == 3 ? variable.assign_sub(0.5F * before + value)
                                         : variable.scatter_add({0, 0}, 0.125F);
    const ControlDependencies after_update(scope(), {update});
    return dice_.percent(50) ? identity(before) : variable.read();
  }

  /// A block that sees `x` and what this one sees.
  AnyOperand inner(uint64_t seed, const AnyOperand& x, const AnyOperand& number) const {
    Operands seen = values_;
    seen.push_back(x);
    return Block(seed, {around_.variables, around_.is_smooth, number, around_.depth + 1}, seen).result(x.shape());
  }

  AnyOperand with_control_flow(const AnyOperand& x) {
    const uint64_t seed = dice_.bits();
    const AnyOperand number = around_.number;
    const auto branch = [&](uint64_t which) { return [&, which] { return inner(seed + which, x, number); }; };
    switch (dice_.below(6)) {
      case 0:
        return cond(math::equal(number % 2, 0), branch(0), branch(1));
      case 1:
        return switch_case(number % 3, branch(0), [&] { return AnyOperand(identity(x)); }, branch(1));
      case 2:
        return call_function(scope(), "part", [&](const AnyOperand& y) { return inner(seed, y, number); }, x);
      default:
        return loop(seed, x);
    }
  }

  /// Gives its last state, plus the mean of its states if it lists them.
  AnyOperand loop(uint64_t seed, const AnyOperand& x) {
    const bool lists = dice_.percent(50);
    const AnyOperand passes =
        dice_.percent(60) ? AnyOperand(constant<int32_t>(scope(), dice_.below(5))) : around_.number % 4;
    const AnyOperand sizes = constant<int32_t>(scope(), x.shape());
    const AnyOperand list = tensor_list_reserve(sizes, passes + 1, {.element_dtype = DType::float32});
    const Operands last = while_loop(
        Operands{constant(scope(), 0), x, list}, [&](const Operands& state) { return state[0] < passes; },
        [&](const Operands& state) {
          const AnyOperand next = math::tanh(inner(seed, state[1], state[0]));
          return Operands{state[0] + 1, next,
                          lists ? AnyOperand(tensor_list_set_item(state[2], state[0], next)) : state[2]};
        });
    if (!lists) return last[1];
    return last[1] + ensure_shape(math::reduce_mean(tensor_list_stack<float>(last[2], sizes), 0), {.shape = x.shape()});
  }

  Dice dice_;
  Surroundings around_;
  Operands values_;
  std::vector<NodeRef> last_effect_;
};

}  // namespace

RandomProgram::RandomProgram(Scope scope, uint64_t seed) : seed_(seed) {
  Dice dice(seed);
  // The largest are cut into bands and shared between threads.
  input_shape_ = dice.pick<Shape>({{1, 1}, {1, 7}, {3, 3}, {4, 17}, {17, 4}, {16, 16}, {32, 96}, {400, 64}});
  is_smooth_ = dice.percent(50);
  for (const Shape& shape : {input_shape_, Shape{input_shape_[1], input_shape_[1]}}) {
    variables_.emplace_back(constant(scope, random_matrix(shape, dice.bits())));
  }
}

std::vector<Tensor> RandomProgram::inputs(int run) const {
  Dice dice(seed_ + run);
  return {random_matrix(input_shape_, dice.bits()), random_matrix(input_shape_, dice.bits()),
          scalar(static_cast<int32_t>(dice.below(12)))};
}

std::vector<AnyOperand> RandomProgram::run(const std::vector<AnyOperand>& inputs) const {
  std::optional<Tape> tape;
  if (is_smooth_ && inputs[0].is_eager()) tape.emplace().watch(inputs[0]);
  Block block(seed_, {variables_, is_smooth_, inputs[2]}, {inputs[0], inputs[1]});
  Operands outputs{block.last(), block.any(), block.any()};
  if (is_smooth_) {
    const AnyOperand loss = math::reduce_sum(math::tanh(outputs[0])) + math::reduce_mean(inputs[0]);
    outputs.push_back(std::get<0>(tape ? tape->gradient(loss, inputs[0]) : gradients(loss, inputs[0])));
  }
  for (const AnyVariable& variable : variables_) outputs.push_back(block.in_order([&] { return variable.read(); }));
  return outputs;
}

RandomGraph::RandomGraph(uint64_t seed) : program(graph, seed) {
  for (const Tensor& value : program.inputs(0)) {
    inputs.push_back(placeholder(graph, fmt::format("input_{}", inputs.size()), value.dtype(), value.shape()));
  }
  for (const AnyOperand& output : program.run(inputs)) {
    const ExactName name(graph, fmt::format("output_{}", outputs.size()));
    outputs.push_back(identity(output).endpoint());
  }
  const ControlDependencies after(graph, {initialize_variables(graph)});
  const ExactName name(graph, "initialize");
  initialize = apply_op(graph, "NoOp").operation;
}

}  // namespace runnel
