// From floats to codes, back, and from wide codes to narrow ones.

#include <limits>

#include "runnel/ops/quantization/ranges.h"

namespace runnel {
namespace {

/// The range in inputs 1 and 2, laid along the op's axis.
CodeRange range_along_axis(Formulas& f, DType dtype) {
  const auto along = [&](int input) { return f.input_along(input, f.attr<int64_t>("axis"), f.shape(0).rank()); };
  return {Codes(dtype), along(1), along(2)};
}

/// The lowest code of the mode "SCALED".
double lowest_scaled_code(const Formulas& f, const Codes& codes) {
  return codes.lowest + (f.attr<bool>("narrow_range") ? 1 : 0);
}

void quantize_rule(ShapeContext& c) {
  set_ranged_outputs(c, c.shape(0), per_axis_shape(c, c.shape(0), c.attr<int64_t>("axis"), 1));
}

/// `given` stretched to hold zero, and to be at least a share of its own reach wide.
CodeRange usable_range(const CodeRange& given, float least_share) {
  const Expr low = min(given.min, 0);
  return {given.codes, low, max(max(given.max, low + max(given.reach(), 1) * least_share), 0)};
}

void quantize_scaled(Formulas& f, const CodeRange& range, bool rounds_to_even) {
  const double lowest = lowest_scaled_code(f, range.codes);
  const Expr scale = min(scale_to_code(range.min, lowest), scale_to_code(range.max, range.codes.highest));
  const Expr low = lowest / scale;
  const Expr high = range.codes.highest / scale;
  const Expr scaled = clamped(f.input(0), low, high) * scale;
  f.set_outputs({rounds_to_even ? round(scaled) : round_away_in_cast(scaled), low, high});
}

Expr encode_from_minimum(const Expr& real, const CodeRange& range) {
  const Expr scale = as_float(range.codes.steps() / as_double(range.max - range.min));
  const Expr offset = clamped(real, range.min, range.max) - range.min;
  // The cast to an unsigned code rounds down.
  if (range.codes.lowest == 0) return multiply_add(offset, scale, float_constant(0.5));
  return round_away_in_cast(multiply_add(offset, scale, float_constant(range.codes.lowest)));
}

void quantize(Formulas& f) {
  const auto& mode = f.attr<std::string>("mode");
  const bool rounds_to_even = f.attr<std::string>("round_mode") == "HALF_TO_EVEN";
  if (rounds_to_even && mode != "SCALED") {
    throw InvalidArgument(R"(round_mode "HALF_TO_EVEN" needs the mode "SCALED", not "{}".)", mode);
  }
  check_ordered(f, 1);
  const CodeRange range = usable_range(range_along_axis(f, f.output_dtype(0)), f.attr<float>("ensure_minimum_range"));
  if (mode == "SCALED") return quantize_scaled(f, range, rounds_to_even);
  const Expr real = f.input(0);
  f.set_outputs({mode == "MIN_FIRST" ? range.encode(real) : encode_from_minimum(real, range), range.min, range.max});
}

void dequantize(Formulas& f) {
  const auto& mode = f.attr<std::string>("mode");
  const CodeRange range = range_along_axis(f, f.dtype(0));
  const Codes& codes = range.codes;
  const Expr code = as_float(f.input(0));
  if (mode == "MIN_FIRST") return f.set_outputs({range.decode(code)});
  if (mode == "MIN_COMBINED") return f.set_outputs({multiply_add(code - codes.lowest, range.step(), range.min)});
  const Expr upper_step = range.max / codes.highest;
  f.set_outputs({code * (codes.lowest == 0 ? upper_step : max(range.min / lowest_scaled_code(f, codes), upper_step))});
}

/// From qint32 to quint8, TensorFlow rounds the code to a float, and cuts the scale and the two offsets to 16 bits
/// after the point.
Expr narrowed_in_fixed_point(const Expr& code, const CodeRange& from, const CodeRange& to) {
  constexpr double one = 0x1p16;
  const double steps = to.codes.steps();
  const Expr width = as_double(to.max - to.min);
  const auto over_width = [&](const Expr& x) { return select(width == 0, 0, x / width); };
  const Expr scale = round_towards_zero(over_width(as_double(from.max - from.min) * (steps * one)));
  const Expr codes_per_unit = as_float(over_width(Expr::constant(steps, DType::float64)));
  const Expr middle = round_towards_zero(as_double((from.min + from.max) / 2 * codes_per_unit * one));
  const Expr start = round_away(over_width(as_double(to.min) * (steps * one)));
  return to.codes.saturated(
      floor(as_double(as_float(code)) * (scale * (0x1p-32 / one)) + ((middle - start) / one + 0.5)));
}

void requantize_to(Formulas& f, const CodeRange& to) {
  const CodeRange from = range_at(f, f.dtype(0), 1);
  const bool is_fixed_point = f.dtype(0) == DType::qint32 && f.output_dtype(0) == DType::quint8;
  f.set_outputs({(is_fixed_point ? narrowed_in_fixed_point : recoded)(f.input(0), from, to), to.min, to.max});
}

void requantize(Formulas& f) {
  f.check([](const KernelContext& c) {
    if (const float low = c.input(3).item<float>(); low > 0) {
      throw InvalidArgument("requested_output_min is {}, but must be at most 0 so that zero has a code.", low);
    }
  });
  check_ordered(f, 3);
  requantize_to(f, range_at(f, f.output_dtype(0), 3));
}

/// From the least value of the input, or zero, to its greatest.
CodeRange occupied_range(Formulas& f, DType dtype) {
  const CodeRange range = range_at(f, f.dtype(0), 1);
  const Expr code = as_int(f.input(0));
  const auto extreme = [&](ReduceOp op) { return range.decode_precisely(f.reduced(op, code, {})); };
  return {Codes(dtype), min(extreme(ReduceOp::min), 0), extreme(ReduceOp::max)};
}

void measure_range_rule(ShapeContext& c) {
  check_scalar_ranges(c, 1, 2);
  set_ranged_outputs(c, {});
}

void measure_range(Formulas& f) {
  const CodeRange range = occupied_range(f, f.dtype(0));
  f.set_outputs({range.min, range.max});
}

/// Checks images whose channels each have a range, and gives their shape.
Shape per_channel_images(const ShapeContext& c) {
  Shape images = c.with_rank(0, 4, "input");
  per_axis_shape(c, images, 3, 1);
  return images;
}

/// The step of each channel of input 0, whose codes are symmetric about zero.
Expr channel_steps(const Formulas& f) {
  const CodeRange range = range_at(f, f.dtype(0), 1);
  return range.reach() / (range.codes.highest + 1);
}

void measure_channel_ranges_rule(ShapeContext& c) {
  if (const Shape images = per_channel_images(c); images.size() == 0) {
    throw InvalidArgument("input has shape {}, but needs some elements to have a range.", images);
  }
  set_ranged_outputs(c, {});
}

void measure_channel_ranges(Formulas& f) {
  const Expr code = as_float(f.input(0));
  const Expr largest = f.reduced(ReduceOp::max, abs(code) * channel_steps(f), {});
  const Expr reach = min(max(largest, std::numeric_limits<float>::min()), f.attr<float>("clip_value_max"));
  f.set_outputs({select(f.reduced(ReduceOp::min, code, {}) < 0, -reach, 0), reach});
}

void requantize_channels_rule(ShapeContext& c) {
  check_scalar_ranges(c, 3, 2);
  set_ranged_outputs(c, per_channel_images(c));
}

void requantize_channels(Formulas& f) {
  const CodeRange to = range_at(f, f.output_dtype(0), 3);
  f.check([is_signed = to.codes.lowest < 0](const KernelContext& c) {
    if (const float low = c.input(3).item<float>(); is_signed && low >= 0) {
      throw InvalidArgument("requested_output_min is {}, but must be negative for {}.", low, c.output_dtype(0));
    }
  });
  const Expr scale = channel_steps(f) / to.reach() * to.codes.highest;
  f.set_outputs({to.codes.saturated(round(as_float(f.input(0)) * scale)), to.min, to.max});
}

}  // namespace

OpTable quantize_ops() {
  return {
      running_op("QuantizeV2", quantize_rule, quantize),
      staged_op("Dequantize", quantize_rule, dequantize),
      running_op("Requantize", unary_ranged_rule, requantize),
      staged_op("RequantizationRange", measure_range_rule, measure_range),
      staged_op("QuantizeDownAndShrinkRange", unary_ranged_rule,
                [](Formulas& f) { requantize_to(f, occupied_range(f, f.output_dtype(0))); }),
      staged_op("RequantizationRangePerChannel", measure_channel_ranges_rule, measure_channel_ranges),
      running_op("RequantizePerChannel", requantize_channels_rule, requantize_channels),
  };
}

}  // namespace runnel
