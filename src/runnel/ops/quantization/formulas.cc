#include "runnel/ops/quantization/formulas.h"

#include <cmath>

#include "runnel/base/memory.h"
#include "runnel/compute/scalar_op.h"
#include "runnel/compute/step.h"
#include "runnel/ops/array/moving.h"

namespace runnel {

struct Formulas::MapBuilder {
  Map map;
  std::vector<int> arrays;
  std::unordered_map<const void*, Expr> done;

  Expr read(int array, DType dtype, const Shape& shape) {
    map.inputs.push_back({dtype, broadcast_strides(shape, map.shape)});
    arrays.push_back(array);
    return Expr::input(static_cast<int>(arrays.size()) - 1, dtype);
  }
};

Formulas::Formulas(const ShapeContext& context) : attrs_(context.attrs()), shape_context_(&context), stages_(context) {
  for (int i = 0; i < context.input_count(); ++i) views_.push_back({i, {context.dtype(i), context.shape(i)}});
  for (int i = 0; i < context.output_count(); ++i) outputs_.push_back({context.output_dtype(i), context.output(i)});
}

Formulas::Formulas(const Attrs& attrs, KernelContext& context) : attrs_(attrs), kernel_(&context) {
  for (int i = 0; i < context.input_count(); ++i) read(context.input(i));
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
  std::vector<int> arrays;
  for (const Expr& input : inputs) arrays.push_back(array_of(input));
  return add_view(add(std::move(primitive), std::move(arrays), result), result);
}

void Formulas::set_outputs(const std::vector<Expr>& values) {
  for (int output = 0; output < std::ssize(values); ++output) {
    const Expr& value = values[output];
    const DType dtype = output_dtype(output);
    // Only the casts to and from int32 are vectorized.
    const bool goes_through_int = quantized.contains(dtype) && floats.contains(value.dtype());
    set_output(output, cast(goes_through_int ? as_int(value) : value, dtype));
  }
}

void Formulas::set_output(int output, const Expr& value) {
  const Shape& wanted = output_shape(output);
  const Facts& facts = facts_of(value);
  const bool is_full = facts.shape.size() == wanted.size();
  const Shape& shape = is_full ? facts.shape : wanted;
  if (stages_) {
    stages_->outputs.push_back(is_full ? array_of(value) : add_map(value, shape, std::nullopt, shape));
  } else if (is_full && facts.view) {
    kernel_->set_output(output, evaluated(value).reshaped(wanted));
  } else {
    add_map(value, shape, std::nullopt, shape, kernel_->output(output));
  }
}

Expr Formulas::read(const Tensor& tensor) {
  tensors_.push_back(tensor);
  return add_view(static_cast<int>(tensors_.size()) - 1, {tensor.dtype(), tensor.shape()});
}

Tensor Formulas::evaluated(const Expr& value) {
  const int array = array_of(value);
  return tensors_[array].reshaped(facts_of(value).shape);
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
                      const Shape& result, Tensor target) {
  MapBuilder builder{.map = {.shape = shape, .reduction = std::move(reduction)}};
  builder.map.outputs = {lowered(value, builder)};
  return add(std::move(builder.map), std::move(builder.arrays), {value.dtype(), result}, std::move(target));
}

int Formulas::add(Primitive primitive, std::vector<int> arrays, TensorSpec result, Tensor target) {
  if (stages_) return stages_->add(std::move(primitive), std::move(arrays), std::move(result));
  if (!target.valid()) target = Tensor(result.dtype, result.shape);
  SmallVector<const void*, 16> inputs;
  for (const int array : arrays) inputs.push_back(tensors_[array].data());
  void* const outputs[] = {target.data()};
  const Step step = prepare_primitive(primitive, {.threads = kernel_->pool().threads()});
  ScratchBuffer scratch;
  step.run({inputs, outputs, scratch.reserve(step.scratch_bytes), kernel_->pool()});
  tensors_.push_back(std::move(target));
  return static_cast<int>(tensors_.size()) - 1;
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
  const auto stages = [definition](const ShapeContext& c) -> std::optional<Stages> {
    Formulas formulas(c);
    definition(formulas);
    return formulas.take_stages();
  };
  return {.name = name, .shape = std::move(rule), .stages = stages};
}

OpSpec running_op(std::string_view name, ShapeRule rule, const Definition& definition) {
  const auto kernel = [definition](const Attrs& attrs) -> Kernel {
    return [definition, attrs](KernelContext& c) {
      Formulas formulas(attrs, c);
      definition(formulas);
    };
  };
  return {.name = name, .shape = std::move(rule), .kernel = kernel};
}

Expr clamped(const Expr& x, const ExprOrNumber& low, const ExprOrNumber& high) {
  return max(min(x, high.beside(x)), low.beside(x));
}

Expr round_away(const Expr& x) {
  // Adding a whole half would round the number just below a half up to one.
  const double nearly_half = x.dtype() == DType::float64 ? std::nextafter(0.5, 0.0) : std::nextafter(0.5F, 0.0F);
  return copy_sign(floor(abs(x) + nearly_half), x);
}

Expr round_towards_zero(const Expr& x) { return copy_sign(floor(abs(x)), x); }

}  // namespace runnel
