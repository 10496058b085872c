#include "runnel/ops/quantization/ranges.h"

#include <cmath>
#include <limits>

#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

/// The width of the range with one more step, which is how the precise conversions get at the step.
Expr padded_width(const CodeRange& range) {
  const double steps = range.codes.steps();
  return as_double(range.max - range.min) * ((steps + 1) / steps);
}

}  // namespace

Codes::Codes(DType dtype) {
  if (!quantized.contains(dtype)) throw_unsupported(dtype, quantized);
  const double count = std::ldexp(1.0, 8 * static_cast<int>(size_of(dtype)));
  lowest = signed_integers.contains(unquantized(dtype)) ? -count / 2 : 0;
  highest = lowest + count - 1;
}

Expr Codes::saturated(const Expr& x) const {
  constexpr double highest_float_in_int32 = 0x1.fffffep30;
  return clamped(x, lowest, x.dtype() == DType::float32 ? std::min(highest, highest_float_in_int32) : highest);
}

Expr CodeRange::decode(const Expr& code) const {
  const Expr size = step();
  const Expr start = select(min == max, min, round_away(min / size) * size);
  return multiply_add(as_float(code), size, start - codes.lowest * size);
}

Expr CodeRange::encode(const Expr& real) const {
  const Expr scale = select(min == max, 0, as_float(codes.steps() / as_double(max - min)));
  return codes.saturated(round_away(real * scale) - (round_away(min * scale) - codes.lowest));
}

Expr CodeRange::decode_precisely(const Expr& code) const {
  const Expr size = padded_width(*this) / (codes.steps() + 1);
  const Expr start = select(min == max, min, round_away(min / as_float(size)) * as_float(size));
  return as_float((as_double(as_float(code)) - codes.lowest) * size + as_double(start));
}

Expr CodeRange::unbounded_code(const Expr& real) const {
  const Expr scale = select(min == max, 0, (codes.steps() + 1) / padded_width(*this));
  return round_away(as_double(real) * scale) - (round_away(as_double(min) * scale) - codes.lowest);
}

CodeRange range_at(const Formulas& f, DType dtype, int min_input) {
  return {Codes(dtype), f.input(min_input), f.input(min_input + 1)};
}

CodeRange proper_range_at(Formulas& f, DType dtype, int min_input) {
  f.check([min_input](const KernelContext& c) {
    const float low = c.input(min_input).item<float>();
    const float high = c.input(min_input + 1).item<float>();
    if (high > low) return;
    throw InvalidArgument("inputs {} and {} give the range from {} to {}, but its maximum must be above its minimum.",
                          min_input, min_input + 1, low, high);
  });
  return range_at(f, dtype, min_input);
}

CodeRange product_range(const Expr& step) {
  const Codes codes(DType::qint32);
  return {codes, step * codes.lowest, step * codes.highest};
}

Expr scale_to_code(const Expr& end, double code) {
  const double largest =
      end.dtype() == DType::float64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
  return select(code * end > 0, code / end, largest);
}

void check_ordered(Formulas& f, int min_input) {
  f.check([min_input](const KernelContext& c) {
    dispatch<Floats>(c.input(min_input).dtype(), [&]<class T>() {
      const auto lows = c.input(min_input).values<T>();
      const auto highs = c.input(min_input + 1).values<T>();
      for (size_t i = 0; i < lows.size(); ++i) {
        if (highs[i] < lows[i]) {
          throw InvalidArgument("inputs {} and {} give the range from {} to {}, whose minimum is above its maximum.",
                                min_input, min_input + 1, static_cast<double>(lows[i]), static_cast<double>(highs[i]));
        }
      }
    });
  });
}

void check_scalar_ranges(const ShapeContext& c, int first, int count) {
  for (int input = first; input < first + count; ++input) {
    if (c.shape(input).compatible_with({})) continue;
    throw InvalidArgument("input {} has shape {}, but must be a scalar.", input, c.shape(input));
  }
}

Shape per_axis_shape(const ShapeContext& c, const Shape& data, int64_t axis, int first) {
  if (axis == -1) {
    check_scalar_ranges(c, first, 2);
    return {};
  }
  if (axis < 0 || axis >= (data.has_rank() ? data.rank() : max_rank)) {
    throw InvalidArgument("axis {} is not an axis of shape {}. Use -1 to treat the whole tensor alike.", axis, data);
  }
  Shape shape{data[axis]};
  for (const int input : {first, first + 1}) {
    if (!shape.compatible_with(c.shape(input))) {
      throw InvalidArgument("input {} has shape {}, but needs {}: one number for each index along axis {} of {}.",
                            input, c.shape(input), shape, axis, data);
    }
    shape = merge(shape, c.shape(input));
  }
  return shape;
}

void set_ranged_outputs(ShapeContext& c, const Shape& codes, const Shape& ends) {
  for (int output = 0; output < c.output_count(); ++output) c.set_output(output, output == 0 ? codes : ends);
}

void unary_ranged_rule(ShapeContext& c) {
  check_scalar_ranges(c, 1, c.input_count() - 1);
  set_ranged_outputs(c, c.shape(0));
}

void check_wide_output(const Formulas& f) {
  if (f.output_dtype(0) == DType::qint32) return;
  throw Unimplemented("the result must be qint32, not {}. Narrow it with Requantize.", f.output_dtype(0));
}

}  // namespace runnel
