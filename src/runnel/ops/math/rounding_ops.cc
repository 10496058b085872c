// Moving numbers to a whole number, to a neighbour or into a range.

#include "runnel/graph/operators.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/recipes.h"

namespace runnel {
namespace {

Expr nearest(Expr x) { return integers.contains(x.dtype()) ? x : round(x); }

Expr truncated_quotient(Expr x, Expr y) {
  const Expr quotient = x / y;
  return integers.contains(x.dtype()) ? quotient : copy_sign(floor(abs(quotient)), quotient);
}

/// The lower bound wins if the two cross. Each part of a complex number is clipped by itself.
Expr clipped(const Expr& x, const Expr& low, const Expr& high) {
  if (!complexes.contains(x.dtype())) return max(min(x, high), low);
  return make_complex(clipped(real_part(x), real_part(low), real_part(high)),
                      clipped(imaginary_part(x), imaginary_part(low), imaginary_part(high)));
}

void clip_shape(ShapeContext& c) {
  for (const int bound : {1, 2}) {
    if (!c.shape(bound).is_scalar() && !c.shape(bound).compatible_with(c.shape(0))) {
      throw InvalidArgument("a bound must be a scalar or have the input's shape {}, not {}", c.shape(0),
                            c.shape(bound));
    }
  }
  same_shape_as_input(c);
}

Work clip_work(const ShapeContext& c) {
  return elementwise(c, c.shape(0), {0, 1, 2},
                     [](std::span<const Expr> in) { return std::vector{clipped(in[0], in[1], in[2])}; });
}

void clip_gradient(GradientContext& g) {
  const auto below = g.input(0) < g.input(1);
  const auto above = g.input(0) > g.input(2);
  if (g.needs(0)) g.set(0, math::select(below || above, 0, g.upstream()));
  if (g.needs(1)) g.set(1, sum_to_shape_of(math::select(below, g.upstream(), 0), g.input(1)));
  if (g.needs(2)) g.set(2, sum_to_shape_of(math::select(above, g.upstream(), 0), g.input(2)));
}

Work approximate_equal_work(const ShapeContext& c) {
  return elementwise(c, c.output(0), {0, 1}, [&](std::span<const Expr> in) {
    const Expr distance = complexes.contains(c.dtype(0)) ? abs(in[0] - in[1]) : max(in[0], in[1]) - min(in[0], in[1]);
    return std::vector{(floats.contains(distance.dtype()) ? distance : abs(cast(distance, DType::float64))) <
                       c.attr<float>("tolerance")};
  });
}

}  // namespace

// clang-format off
OpTable rounding_ops() {
  return {
      unary_op("Ceil", [](auto x) { return -floor(-x); }),
      unary_op("Rint", nearest),
      unary_op("Round", nearest),
      binary_op("TruncateDiv", truncated_quotient),
      binary_op("NextAfter", [](auto x, auto y) { return next_after(x, y); },
                [](auto, auto, auto, auto dz) { return dz; },
                [](auto, auto y, auto, auto) { return zeros_like(y); }),
      {.name = "ClipByValue", .shape = clip_shape, .work = clip_work, .gradient = clip_gradient},
      {.name = "ApproximateEqual", .shape = common_shape_of_inputs, .work = approximate_equal_work,
       .gradient = no_gradient},
  };
}
// clang-format on

}  // namespace runnel
