#include "runnel/ops/math/elementwise.h"

#include "runnel/compute/step.h"
#include "runnel/graph/reductions.h"

namespace runnel {
namespace {

void set_binary_gradients(GradientContext& g, std::array<BinaryGradient, 2> gradients, bool broadcasts) {
  for (const int input : {0, 1}) {
    if (!gradients[input] || !g.needs(input)) continue;
    const AnyOperand gradient = gradients[input](g.input(0), g.input(1), g.output(), g.upstream());
    g.set(input, broadcasts ? sum_to_shape_of(gradient, g.input(input)) : gradient);
  }
}

}  // namespace

OpSpec unary_op(std::string_view name, UnaryRecipe recipe, UnaryGradient gradient) {
  OpSpec op{.name = name, .shape = same_shape_as_input, .gradient = no_gradient};
  op.work = [recipe](const ShapeContext& c) {
    return elementwise(c, c.shape(0), {0}, [&](std::span<const Expr> in) { return std::vector{recipe(in[0])}; });
  };
  if (gradient)
    op.gradient = [gradient](GradientContext& g) { g.set(0, gradient(g.input(0), g.output(), g.upstream())); };
  return op;
}

OpSpec binary_op(std::string_view name, BinaryRecipe recipe, BinaryGradient dx, BinaryGradient dy) {
  OpSpec op{.name = name, .shape = broadcast_shape_of_inputs, .gradient = no_gradient};
  op.work = [recipe](const ShapeContext& c) -> std::optional<Work> {
    if (!is_plain(c.dtype(0))) return std::nullopt;
    return elementwise(c, c.output(0), {0, 1},
                       [&](std::span<const Expr> in) { return std::vector{recipe(in[0], in[1])}; });
  };
  if (dx || dy) op.gradient = [dx, dy](GradientContext& g) { set_binary_gradients(g, {dx, dy}, true); };
  return op;
}

OpSpec paired_op(std::string_view name, BinaryRecipe recipe, BinaryGradient dx, BinaryGradient dy) {
  OpSpec op = binary_op(name, recipe);
  op.shape = common_shape_of_inputs;
  op.gradient = [dx, dy](GradientContext& g) { set_binary_gradients(g, {dx, dy}, false); };
  return op;
}

void same_shape_as_input(ShapeContext& context) { context.set_output(0, context.shape(0)); }

void common_shape_of_inputs(ShapeContext& context) {
  Shape shape = context.shape(0);
  for (int input = 1; input < context.input_count(); ++input) {
    if (!shape.compatible_with(context.shape(input))) {
      throw InvalidArgument("input {} has shape {}, but those before it have {}. This op does not broadcast.", input,
                            context.shape(input), shape);
    }
    shape = merge(shape, context.shape(input));
  }
  context.set_output(0, std::move(shape));
}

void broadcast_shape_of_inputs(ShapeContext& context) {
  Shape shape = broadcast(context.shape(0), context.shape(1));
  for (int input = 2; input < context.input_count(); ++input) shape = broadcast(shape, context.shape(input));
  context.set_output(0, std::move(shape));
}

Work reduction_work(const ShapeContext& context, Map::Reduction reduction, UnaryRecipe recipe) {
  Work work = elementwise(context, context.shape(0), {0},
                          [&](std::span<const Expr> in) { return std::vector{recipe ? recipe(in[0]) : in[0]}; });
  // Over no axes it is a plain copy, which fuses with more.
  const bool reduces = std::ranges::find(reduction.axes, true) != reduction.axes.end();
  if (reduces) std::get<Map>(work.primitive).reduction = std::move(reduction);
  return work;
}

AnyOperand conjugate(const AnyOperand& x) { return complexes.contains(x.dtype()) ? math::conj(x) : x; }

Tensor converted(const Tensor& tensor, DType dtype, const Shape& shape, ThreadPool& pool) {
  if (tensor.dtype() == dtype && tensor.shape() == shape) return tensor;
  Tensor result(dtype, shape);
  run_primitive(Map{.shape = shape,
                    .inputs = {{tensor.dtype(), broadcast_strides(tensor.shape(), shape)}},
                    .outputs = {cast(Expr::input(0, tensor.dtype()), dtype)}},
                {tensor.data()}, {result.data()}, pool);
  return result;
}

int64_t BroadcastIndex::operator()(int64_t index) const {
  int64_t offset = 0;
  for (size_t axis = sizes_.size(); axis-- > 0; index /= sizes_[axis]) offset += index % sizes_[axis] * strides_[axis];
  return offset;
}

}  // namespace runnel
