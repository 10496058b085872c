#pragma once

// Integer codes that stand for evenly spaced reals between a minimum and a maximum.
//
// TensorFlow converts between the two in several ways that differ in their last bits, and so by one code now and then.
// Each op here uses the way that it uses there.

#include <string_view>

#include "runnel/ops/quantization/formulas.h"

namespace runnel {

/// The codes that a quantized type holds.
struct Codes {
  /// Throws `Unimplemented` for any other type.
  explicit Codes(DType dtype);

  double steps() const { return highest - lowest; }
  /// Clamps whole numbers, in float or double, to the codes.
  Expr saturated(const Expr& x) const;

  double lowest;
  double highest;
};

/// Codes of one type, and the floats that the lowest and the highest stand for.
struct CodeRange {
  Codes codes;
  Expr min;
  Expr max;

  Expr step() const { return (max - min) / codes.steps(); }
  /// The larger magnitude of the two ends.
  Expr reach() const { return runnel::max(abs(min), abs(max)); }
  /// The step when code zero stands for zero and the highest code for `reach`.
  Expr symmetric_step() const { return reach() / codes.highest; }

  // These move the minimum to a whole number of steps, so that zero has a code of its own.

  /// In float.
  Expr decode(const Expr& code) const;
  Expr encode(const Expr& real) const;
  /// In double. The reals are floats and the codes doubles, though a code is rounded to a float before it is decoded.
  Expr decode_precisely(const Expr& code) const;
  Expr encode_precisely(const Expr& real) const { return codes.saturated(unbounded_code(real)); }
  Expr unbounded_code(const Expr& real) const;
  /// It lies outside the codes if the range does not hold zero.
  Expr zero_code() const { return unbounded_code(float_constant(0)); }
};

/// The range of codes of `dtype` that the inputs `min_input` and the next one hold.
CodeRange range_at(const Formulas& f, DType dtype, int min_input);
/// The same, but throws unless the maximum is above the minimum. Only for a `running_op`.
CodeRange proper_range_at(Formulas& f, DType dtype, int min_input);
/// The range of 32-bit codes that are this far apart.
CodeRange product_range(const Expr& step);
/// The same real under another range.
inline Expr recoded(const Expr& code, const CodeRange& from, const CodeRange& to) {
  return to.encode(from.decode(code));
}

/// The factor that takes one end of a range to `code`. If their signs differ it is the largest finite number, so that
/// the other end's is the smaller.
Expr scale_to_code(const Expr& end, double code);

/// Throws unless each minimum in one input is at most the maximum in the next. Only for a `running_op`.
void check_ordered(Formulas& f, int min_input);

// Parts of shape rules.

/// Throws unless `count` inputs from `first` are scalars.
void check_scalar_ranges(const ShapeContext& c, int first, int count);
/// Checks that two inputs from `first` are scalars if `axis` is -1, and otherwise have a number for each index along
/// that axis of `data`. Gives their shape.
Shape per_axis_shape(const ShapeContext& c, const Shape& data, int64_t axis, int first);
/// Gives the op its codes, and the two ends of their range.
void set_ranged_outputs(ShapeContext& c, const Shape& codes, const Shape& ends = {});
/// For an op whose output has the shape of its first input, and whose other inputs are scalars.
void unary_ranged_rule(ShapeContext& c);
/// Throws `Unimplemented` unless the op gives 32-bit codes.
void check_wide_output(const Formulas& f);

}  // namespace runnel
