// Ops that round floats to the values that codes could stand for, to train a model that will be quantized.
//
// Rounding has no useful derivative, so their gradients treat it as the identity.

#include <cmath>
#include <limits>

#include "runnel/graph/call.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/quantization/ranges.h"

namespace runnel {
namespace {

/// Where a FakeQuant op finds its range.
enum class Bounds : uint8_t { attributes, scalars, per_channel };

/// Evenly spaced values, shifted so that zero is among them.
struct Grid {
  Expr low;
  Expr high;
  Expr step;
  Expr steps_per_unit;
  Expr is_unset;  // Both bounds are zero, as before the first step of training.
};

Grid grid_between(const Expr& low, const Expr& high, const Attrs& attrs) {
  const int64_t bits = attrs.get<int64_t>("num_bits");
  if (bits < 2 || bits > 16) throw InvalidArgument("num_bits is {}, but must be from 2 to 16.", bits);
  const double lowest = attrs.get<bool>("narrow_range") ? 1 : 0;
  const double highest = std::ldexp(1.0, static_cast<int>(bits)) - 1;
  const Expr is_unset = low == 0 && high == 0;
  const Expr step = (high - low) / (highest - lowest);
  const Expr zero = select(is_unset, 0, round_away(clamped(lowest - low / step, lowest, highest)));
  return {(lowest - zero) * step, (highest - zero) * step, step, select(is_unset, 0, (highest - lowest) / (high - low)),
          is_unset};
}

Grid grid_of(const Formulas& f, Bounds bounds, int min_input) {
  if (bounds != Bounds::attributes) return grid_between(f.input(min_input), f.input(min_input + 1), f.attrs());
  const float low = f.attr<float>("min");
  const float high = f.attr<float>("max");
  if (low < high) return grid_between(float_constant(low), float_constant(high), f.attrs());
  throw InvalidArgument("min is {} and max is {}, but min must be the smaller.", low, high);
}

/// The op's first `arrays` inputs have one shape, and any bounds follow them.
void fake_quant_rule(ShapeContext& c, Bounds bounds, int arrays) {
  const Shape data = merge(c.shape(0), c.shape(arrays - 1));
  if (bounds == Bounds::scalars) check_scalar_ranges(c, arrays, 2);
  if (bounds != Bounds::per_channel) return set_ranged_outputs(c, data);
  if (data.is_scalar()) throw InvalidArgument("inputs is a scalar, but needs a last axis for its channels.");
  set_ranged_outputs(c, data, per_axis_shape(c, data, std::max(data.rank() - 1, 0), arrays));
}

void fake_quant(Formulas& f, Bounds bounds) {
  const Grid grid = grid_of(f, bounds, 1);
  const Expr offset = clamped(f.input(0), grid.low, grid.high) - grid.low;
  const Expr first_code = -floor(0.5 - grid.low * grid.steps_per_unit);
  // TensorFlow divides in one of the three ops, which sends some halves the other way.
  const Expr steps = bounds == Bounds::scalars ? offset / select(grid.is_unset, 1, grid.step) + first_code
                                               : multiply_add(offset, grid.steps_per_unit, first_code);
  f.set_outputs({floor(steps + 0.5) * grid.step});
}

/// A product and not a selection, so that a gradient that is not finite stays visible.
Expr masked(const Expr& gradient, const Expr& mask) { return gradient * cast(mask, gradient.dtype()); }

void fake_quant_backprop(Formulas& f, Bounds bounds) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Grid grid = grid_of(f, bounds, 2);
  const Expr low = select(grid.is_unset, -infinity, grid.low);
  const Expr high = select(grid.is_unset, infinity, grid.high);
  const Expr dy = f.input(0);
  const Expr x = f.input(1);
  const Expr dx = masked(dy, x >= low && x <= high);
  if (bounds == Bounds::attributes) return f.set_outputs({dx});
  const auto sum_where = [&](const Expr& mask) { return f.reduced(ReduceOp::sum, masked(dy, mask), f.shape(2)); };
  f.set_outputs({dx, sum_where(x < low), sum_where(x > high)});
}

/// Applies the op `name`, with `attrs`, to the upstream gradient and the inputs from `first`.
Results apply_backprop(GradientContext& g, std::string_view name, int first, const Attrs& attrs) {
  std::vector<AnyOperand> inputs{g.upstream()};
  for (int i = first; i < g.input_count(); ++i) inputs.push_back(g.input(i));
  return apply_op(name, inputs, attrs);
}

void set_all(GradientContext& g, const Results& gradients) {
  for (int i = 0; i < g.input_count(); ++i) g.set(i, gradients.outputs[i]);
}

void add_fake_quant_ops(OpTable& table, std::string_view name, std::string_view backprop_name, Bounds bounds) {
  const auto rule = [bounds](int arrays) { return [=](ShapeContext& c) { fake_quant_rule(c, bounds, arrays); }; };
  table.push_back(staged_op(name, rule(1), [bounds](Formulas& f) { fake_quant(f, bounds); }));
  table.back().gradient = [=](GradientContext& g) { set_all(g, apply_backprop(g, backprop_name, 0, g.attrs())); };
  table.push_back(staged_op(backprop_name, rule(2), [bounds](Formulas& f) { fake_quant_backprop(f, bounds); }));
}

int64_t axis_of(const Attrs& attrs) { return attrs.get_or<int64_t>("axis", -1); }

void round_trip_rule(ShapeContext& c) {
  if (c.input_count() > 3) c.with_rank(3, 0, "num_bits");
  if (c.input_count() > 1) per_axis_shape(c, c.shape(0), axis_of(c.attrs()), 1);
  c.set_output(0, c.shape(0));
}

/// The lowest and the highest code of a symmetric quantizer.
std::pair<double, double> symmetric_codes(const Attrs& attrs, int64_t bits) {
  const bool is_signed = attrs.get<bool>("signed_input");
  if (const int64_t most = is_signed ? 61 : 62; bits < 1 || bits > most) {
    throw InvalidArgument("num_bits is {}, but must be from 1 to {}.", bits, most);
  }
  const double positive = std::ldexp(1.0, static_cast<int>(bits) - (is_signed ? 1 : 0));
  return {is_signed ? (attrs.get_or("narrow_range", false) ? 1 : 0) - positive : 0, positive - 1};
}

/// The ends of the range that is given, or else of the input's values.
std::pair<Expr, Expr> round_trip_range(Formulas& f) {
  const int64_t axis = axis_of(f.attrs());
  const Shape shape = f.shape(0);
  if (!f.attr<bool>("range_given")) {
    const Shape kept = axis < 0 ? Shape() : with_size(Dims(shape.rank(), 1), static_cast<int>(axis), shape[axis]);
    return {f.reduced(ReduceOp::min, f.input(0), kept), f.reduced(ReduceOp::max, f.input(0), kept)};
  }
  if (!f.attrs().find("input_min")) {
    check_ordered(f, 1);
    return {f.input_along(1, axis, shape.rank()), f.input_along(2, axis, shape.rank())};
  }
  const float low = f.attr<float>("input_min");
  const float high = f.attr<float>("input_max");
  if (low > high) throw InvalidArgument("input_min is {}, but must be at most input_max, which is {}.", low, high);
  return {Expr::constant(low, f.dtype(0)), Expr::constant(high, f.dtype(0))};
}

void round_trip(Formulas& f) {
  const DType wide = f.dtype(0) == DType::float64 ? DType::float64 : DType::float32;
  const int64_t bits = f.attrs().find("num_bits") ? f.attr<int64_t>("num_bits") : f.pinned_index(3);
  const auto [lowest, highest] = symmetric_codes(f.attrs(), bits);
  const auto [given_low, given_high] = round_trip_range(f);
  const Expr low = cast(given_low, wide);
  const Expr high = cast(given_high, wide);
  // The end that leaves less room keeps its place, and the other moves out to its last code.
  const Expr low_scale = scale_to_code(low, lowest);
  const Expr high_scale = scale_to_code(high, highest);
  const Expr low_decides = low_scale < high_scale;
  const Expr step = select(low_decides, low / lowest, high / highest);
  Expr x = cast(f.input(0), wide);
  if (f.attr<bool>("range_given")) {
    x = clamped(x, select(low_decides, low, lowest * step), select(low_decides, highest * step, high));
  }
  x = x * min(low_scale, high_scale);
  const bool rounds_up = f.attrs().get_or<std::string>("round_mode", "HALF_TO_EVEN") == "HALF_UP";
  f.set_outputs({(rounds_up ? floor(x + 0.5) : round(x)) * step});
}

void pass_straight_through(GradientContext& g) { g.pass_on(0, 0); }

/// It is stages unless it has a range among its inputs to check.
OpSpec round_trip_op(std::string_view name, void (*gradient)(GradientContext&)) {
  OpSpec spec = running_op(name, round_trip_rule, round_trip);
  spec.stages = [stages = staged_op(name, nullptr, round_trip).stages](const ShapeContext& c) {
    const bool reads_values = c.input_count() > 3 || (c.input_count() > 1 && c.attr<bool>("range_given"));
    return reads_values ? std::nullopt : stages(c);
  };
  spec.gradient = gradient;
  return spec;
}

Results apply_round_trip_backprop(GradientContext& g, int first) {
  return apply_backprop(g, "QuantizeAndDequantizeV4Grad", first, {{"axis", axis_of(g.attrs())}});
}

void round_trip_backprop_rule(ShapeContext& c) {
  const Shape data = merge(c.shape(0), c.shape(1));
  set_ranged_outputs(c, data, per_axis_shape(c, data, axis_of(c.attrs()), 2));
}

void round_trip_backprop(Formulas& f) {
  const auto bound = [&](int input) { return f.input_along(input, axis_of(f.attrs()), f.shape(0).rank()); };
  const Expr x = f.input(1);
  f.set_outputs({masked(f.input(0), x >= bound(2) && x <= bound(3)), Expr::constant(0, f.dtype(0)),
                 Expr::constant(0, f.dtype(0))});
}

}  // namespace

OpTable fake_quant_ops() {
  OpTable table{
      round_trip_op("QuantizeAndDequantize", pass_straight_through),
      round_trip_op("QuantizeAndDequantizeV2", pass_straight_through),
      round_trip_op("QuantizeAndDequantizeV3", pass_straight_through),
      round_trip_op("QuantizeAndDequantizeV4", [](GradientContext& g) { set_all(g, apply_round_trip_backprop(g, 0)); }),
      staged_op("QuantizeAndDequantizeV4Grad", round_trip_backprop_rule, round_trip_backprop),
  };
  table.back().gradient = [](GradientContext& g) { g.set(0, apply_round_trip_backprop(g, 1).outputs[0]); };
  add_fake_quant_ops(table, "FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxArgsGradient", Bounds::attributes);
  add_fake_quant_ops(table, "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsGradient", Bounds::scalars);
  add_fake_quant_ops(table, "FakeQuantWithMinMaxVarsPerChannel", "FakeQuantWithMinMaxVarsPerChannelGradient",
                     Bounds::per_channel);
  return table;
}

}  // namespace runnel
