#include "runnel/ops/quantization/formulas.h"

#include <cmath>

#include "runnel/compute/scalar_op.h"
#include "runnel/ops/array/moving.h"

namespace runnel {
namespace {

/// Adding a whole half would round the number just below a half up to one.
double nearly_half(DType dtype) {
  return dtype == DType::float64 ? std::nextafter(0.5, 0.0) : std::nextafter(0.5F, 0.0F);
}

}  // namespace

struct Formulas::MapBuilder {
  Map map;
  std::vector<View> arrays;
  std::unordered_map<const void*, Expr> done;

  Expr read(int array, DType dtype, const Shape& shape) {
    map.inputs.push_back({dtype, broadcast_strides(shape, map.shape)});
    arrays.push_back({array, {dtype, shape}});
    return Expr::input(static_cast<int>(arrays.size()) - 1, dtype);
  }
};

Formulas::Formulas(const ShapeContext& context)
    : attrs_(context.attrs()), shape_context_(&context), input_count_(context.input_count()) {
  for (int i = 0; i < context.input_count(); ++i) views_.push_back({i, {context.dtype(i), context.shape(i)}});
  for (int i = 0; i < context.output_count(); ++i) outputs_.push_back({context.output_dtype(i), context.output(i)});
}

Formulas::Formulas(const Attrs& attrs, const KernelContext& context)
    : attrs_(attrs), kernel_(&context), input_count_(context.input_count()) {
  for (int i = 0; i < input_count_; ++i) views_.push_back({i, {context.input(i).dtype(), context.input(i).shape()}});
  for (int i = 0; i < context.output_count(); ++i) {
    outputs_.push_back({context.output_dtype(i), context.output_shape(i)});
  }
}

Expr Formulas::input_along(int input, int64_t axis, int rank) {
  if (shape(input).is_scalar()) return this->input(input);
  return reshaped(this->input(input), with_size(Dims(rank, 1), static_cast<int>(axis), shape(input).size()));
}

Expr Formulas::reshaped(const Expr& value, const Shape& shape) {
  return add_view(array_of(value), {value.dtype(), shape});
}

Expr Formulas::reduced(ReduceOp op, const Expr& value, const Shape& kept) {
  const Shape shape = facts_of(value).shape;
  Map::Reduction reduction{op};
  for (int axis = -shape.rank(); axis < 0; ++axis) reduction.axes.push_back(axis < -kept.rank() || kept[axis] == 1);
  return add_view(add_map(value, shape, reduction, kept), {value.dtype(), kept});
}

Expr Formulas::applied(Primitive primitive, std::span<const Expr> inputs, const TensorSpec& result) {
  return add_view(add({.primitive = std::move(primitive), .inputs = views_of(inputs), .result = result}), result);
}

Expr Formulas::computed(std::span<const Expr> inputs, const TensorSpec& result, Computation computation) {
  return add_view(add({.computation = std::move(computation), .inputs = views_of(inputs), .result = result}), result);
}

Expr Formulas::constant(const Tensor& tensor) {
  return computed({}, {tensor.dtype(), tensor.shape()},
                  [tensor](std::span<const Tensor>, ThreadPool&) { return tensor; });
}

int64_t Formulas::pinned_index(int input) {
  script_.pinned_inputs.push_back(input);
  return kernel_->input(input).as_index();
}

void Formulas::set_outputs(const std::vector<Expr>& values) {
  for (int output = 0; output < std::ssize(values); ++output) {
    const Expr value = cast(values[output], output_dtype(output));
    const Shape& wanted = output_shape(output);
    const bool is_full = facts_of(value).shape.size() == wanted.size();
    script_.outputs.push_back(is_full ? array_of(value) : add_map(value, wanted, std::nullopt, wanted));
  }
}

std::vector<Formulas::View> Formulas::views_of(std::span<const Expr> values) {
  std::vector<View> views;
  for (const Expr& value : values) views.push_back({array_of(value), {value.dtype(), facts_of(value).shape}});
  return views;
}

Formulas::Facts& Formulas::facts_of(const Expr& value) {
  if (const auto found = facts_.find(value.identity()); found != facts_.end()) return found->second;
  Facts facts{.node = value};
  if (value.op() == ScalarOp::input) {
    facts.view = value.input_index();
    facts.shape = views_[value.input_index()].spec.shape;
  }
  for (const Expr& arg : value.args()) facts.shape = broadcast(facts.shape, facts_of(arg).shape);
  return facts_.emplace(value.identity(), std::move(facts)).first->second;
}

Expr Formulas::add_view(int array, TensorSpec spec) {
  views_.push_back({array, std::move(spec)});
  return input(static_cast<int>(views_.size()) - 1);
}

int Formulas::array_of(const Expr& value) {
  Facts& facts = facts_of(value);
  if (!facts.view) {
    const int array = add_map(value, facts.shape, std::nullopt, facts.shape);
    facts.view = add_view(array, {value.dtype(), facts.shape}).input_index();
  }
  return views_[*facts.view].array;
}

int Formulas::add_map(const Expr& value, const Shape& shape, std::optional<Map::Reduction> reduction,
                      const Shape& result) {
  MapBuilder builder{.map = {.shape = shape, .reduction = std::move(reduction)}};
  builder.map.outputs = {lowered(value, builder)};
  return add(
      {.primitive = std::move(builder.map), .inputs = std::move(builder.arrays), .result = {value.dtype(), result}});
}

int Formulas::add(Action action) {
  script_.actions.push_back(std::move(action));
  return input_count_ + static_cast<int>(script_.actions.size()) - 1;
}

Expr Formulas::lowered(const Expr& value, MapBuilder& builder) {
  if (value.op() == ScalarOp::constant) return value;
  if (const auto found = builder.done.find(value.identity()); found != builder.done.end()) return found->second;
  const Facts& facts = facts_of(value);
  // A map computes its scalars only once for each run of blocks, so a step of their own pays only in a long one.
  constexpr int64_t long_map = 1 << 16;
  const int64_t whole = builder.map.shape.size();
  const bool is_repeated = facts.shape.size() < whole && (facts.shape.size() > 1 || whole >= long_map);
  const auto rebuilt = [&] {
    std::vector<Expr> args;
    for (const Expr& arg : value.args()) args.push_back(lowered(arg, builder));
    return Expr::apply(value.op(), value.dtype(), std::move(args));
  };
  const Expr result = facts.view || is_repeated ? builder.read(array_of(value), value.dtype(), facts.shape) : rebuilt();
  return builder.done.emplace(value.identity(), result).first->second;
}

OpSpec staged_op(std::string_view name, ShapeRule rule, const Definition& definition) {
  const auto write_stages = [definition](const ShapeContext& c) -> std::optional<Stages> {
    Formulas formulas(c);
    definition(formulas);
    Formulas::Script script = formulas.take_script();
    Stages stages(c);
    for (Formulas::Action& action : script.actions) {
      std::vector<int> inputs;
      inputs.reserve(action.inputs.size());
      for (const Formulas::View& view : action.inputs) inputs.push_back(view.array);
      stages.add(std::move(action.primitive).value(), std::move(inputs), action.result);
    }
    stages.outputs = std::move(script.outputs);
    return stages;
  };
  return {.name = name, .shape = std::move(rule), .stages = write_stages};
}

Expr clamped(const Expr& x, const ExprOrNumber& low, const ExprOrNumber& high) {
  return max(min(x, high.beside(x)), low.beside(x));
}

Expr round_away(const Expr& x) { return copy_sign(floor(abs(x) + nearly_half(x.dtype())), x); }

Expr round_away_in_cast(const Expr& x) { return x + copy_sign(Expr::constant(nearly_half(x.dtype()), x.dtype()), x); }

Expr round_towards_zero(const Expr& x) { return copy_sign(floor(abs(x)), x); }

}  // namespace runnel
