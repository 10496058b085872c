// Taking complex numbers apart and putting them together.

#include "runnel/graph/operators.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/recipes.h"

namespace runnel {
namespace {

/// `op`, for a signature that lets the output have another precision than the inputs.
OpSpec with_output_type(OpSpec op) {
  op.work = [recipe = std::move(op.work)](const ShapeContext& c) {
    std::optional<Work> work = recipe(c);
    if (!work) return work;
    Expr& output = std::get<Map>(work->primitive).outputs[0];
    output = cast(output, c.output_dtype(0));
    return work;
  };
  return op;
}

OpSpec part_op(std::string_view name, UnaryRecipe recipe, UnaryGradient gradient) {
  return with_output_type(unary_op(name, recipe, gradient));
}

/// These give the type of `like`.
AnyOperand along_real_axis(const AnyOperand& x, const AnyOperand& like) {
  return dtypes::complex<Any>(x, 0, {.tout = like.dtype()});
}
AnyOperand along_imaginary_axis(const AnyOperand& y, const AnyOperand& like) {
  return dtypes::complex<Any>(0, y, {.tout = like.dtype()});
}

}  // namespace

// clang-format off
OpTable complex_ops() {
  return {
      with_output_type(binary_op(
          "Complex", [](auto x, auto y) { return make_complex(x, y); },
          [](auto x, auto, auto, auto dz) { return math::real<Any>(dz, {.tout = x.dtype()}); },
          [](auto, auto y, auto, auto dz) { return math::imag<Any>(dz, {.tout = y.dtype()}); })),
      part_op("Real", [](auto z) { return real_part(z); },
              [](auto z, auto, auto dy) { return along_real_axis(dy, z); }),
      part_op("Imag", [](auto z) { return imaginary_part(z); },
              [](auto z, auto, auto dy) { return along_imaginary_axis(dy, z); }),
      part_op("Angle", [](auto z) { return atan2(imaginary_part(z), real_part(z)); },
              [](auto z, auto, auto dy) { return along_imaginary_axis(dy, z) / conjugate(z); }),
      part_op("ComplexAbs", [](auto z) { return abs(z); },
              [](auto z, auto y, auto dy) { return z * along_real_axis(math::div_no_nan(dy, y), z); }),
  };
}
// clang-format on

}  // namespace runnel
