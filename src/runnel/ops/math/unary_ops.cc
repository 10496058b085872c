// Functions of one number, and the ops that compute their gradients in one step.

#include "runnel/graph/operators.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/recipes.h"
#include "runnel/ops/sparse/csr.h"

namespace runnel {
namespace {

Expr sign_of(Expr x) {
  if (complexes.contains(x.dtype())) return select(x == 0, 0, x / cast(abs(x), x.dtype()));
  if (!floats.contains(x.dtype())) return select(x > 0, 1, select(x < 0, -1, x));
  // Two products lift even a denormal beyond one. All this is one pass, where choices take four.
  return widened(x, [](const Expr& wide) {
    const double huge = wide.dtype() == DType::float64 ? 0x1p600 : 0x1p100;
    return max(min(wide * huge * huge, 1), -1);
  });
}

OpSpec cast_op() {
  return {.name = "Cast",
          .shape = same_shape_as_input,
          .work = [](const ShapeContext& c) -> std::optional<Work> {
            const DType to = c.output_dtype(0);
            if (!is_plain(c.dtype(0)) || !is_plain(to)) return std::nullopt;
            return elementwise(c, c.shape(0), {0}, [&](std::span<const Expr> in) {
              return std::vector{c.attr<bool>("Truncate") ? truncating_cast(in[0], to) : cast(in[0], to)};
            });
          },
          .kernel = plain_kernel([](KernelContext& c) {
            if (c.input(0).dtype() != c.output_dtype(0)) {
              throw Unimplemented("there is no cast from {} to {}", c.input(0).dtype(), c.output_dtype(0));
            }
            c.set_output(0, c.input(0));
          }),
          .gradient =
              [](GradientContext& g) {
                const DType from = g.input(0).dtype();
                const DTypeSet continuous = floats | complexes;
                if (!continuous.contains(from) || !continuous.contains(g.output().dtype())) return;
                g.set(0, cast<Any>(g.upstream(), {.dst_t = from}));
              },
          .traits = {.rearranges = true}};
}

/// It also takes a variant that holds compressed-row matrices.
OpSpec conj_op() {
  OpSpec op = unary_op(
      "Conj", [](auto x) { return conj(x); },
      [](auto, auto, auto dy) {
        return dy.dtype() == DType::variant ? apply_op("Conj", {dy}).outputs[0] : conjugate(dy);
      });
  op.shape = [](ShapeContext& c) {
    same_shape_as_input(c);
    c.set_contents(0, {c.contents(0).begin(), c.contents(0).end()});
  };
  op.work = [dense = op.work](const ShapeContext& c) { return is_plain(c.dtype(0)) ? dense(c) : std::nullopt; };
  op.kernel = plain_kernel([](KernelContext& c) {
    const Csr& matrices = c.object<Csr>(0);
    const Csr conjugates = matrices.with_values(conjugated(matrices.values(), c.pool()));
    c.set_output(0, conjugates.handle().reshaped(c.output_shape(0)));
  });
  return op;
}

OpSpec reciprocal_op(std::string_view name) {
  return unary_op(
      name, [](auto x) { return 1 / x; }, [](auto, auto y, auto dy) { return math::reciprocal_grad(y, dy); });
}

OpSpec reciprocal_grad_op(std::string_view name) {
  return paired_op(
      name, [](auto y, auto dy) { return -square(conj(y)) * dy; },
      [](auto y, auto dy, auto, auto dz) { return -2 * conjugate(dz) * dy * conjugate(y); },
      [](auto y, auto, auto, auto dz) { return math::reciprocal_grad(conjugate(y), dz); });
}

}  // namespace

// clang-format off
OpTable unary_ops() {
  return {
      cast_op(),
      unary_op("Neg", [](auto x) { return -x; },
               [](auto, auto, auto dy) { return -dy; }),
      unary_op("Abs", [](auto x) { return abs(x); },
               [](auto x, auto, auto dy) { return dy * math::sign(x); }),
      unary_op("Sign", sign_of,
               [](auto x, auto, auto) { return zeros_like(x); }),
      conj_op(),
      unary_op("Floor", [](auto x) { return floor(x); }),
      unary_op("Square", [](auto x) { return square(x); },
               [](auto x, auto, auto dy) { return dy * (conjugate(x) * 2); }),
      unary_op("Sqrt", [](auto x) { return sqrt(x); },
               [](auto, auto y, auto dy) { return math::sqrt_grad(y, dy); }),
      unary_op("Rsqrt", [](auto x) { return rsqrt(x); },
               [](auto, auto y, auto dy) { return math::rsqrt_grad(y, dy); }),
      reciprocal_op("Reciprocal"),
      reciprocal_op("Inv"),
      unary_op("Exp", [](auto x) { return exp(x); },
               [](auto, auto y, auto dy) { return dy * conjugate(y); }),
      unary_op("Log", [](auto x) { return log(x); },
               [](auto x, auto, auto dy) { return dy / conjugate(x); }),
      unary_op("Tanh", [](auto x) { return tanh(x); },
               [](auto, auto y, auto dy) { return math::tanh_grad(conjugate(y), dy); }),
      unary_op("Sigmoid", [](auto x) { return sigmoid(x); },
               [](auto, auto y, auto dy) { return math::sigmoid_grad(conjugate(y), dy); }),

      // In TensorFlow the first three conjugate `y` themselves, and the last two leave that to their caller.
      paired_op("SqrtGrad", [](auto y, auto dy) { return 0.5 * dy / conj(y); },
                [](auto y, auto, auto z, auto dz) { return -conjugate(dz / y) * z; },
                [](auto y, auto, auto, auto dz) { return 0.5 * dz / y; }),
      paired_op("RsqrtGrad", [](auto y, auto dy) { return -0.5 * (dy * conj(y)) * square(conj(y)); },
                [](auto y, auto dy, auto, auto dz) { return -1.5 * conjugate(dz) * dy * math::square(conjugate(y)); },
                [](auto y, auto, auto, auto dz) { return math::rsqrt_grad(conjugate(y), dz); }),
      reciprocal_grad_op("ReciprocalGrad"),
      reciprocal_grad_op("InvGrad"),
      paired_op("TanhGrad", [](auto y, auto dy) { return dy * (1 - square(y)); },
                [](auto y, auto dy, auto, auto dz) { return -2 * dz * conjugate(dy * y); },
                [](auto y, auto, auto, auto dz) { return math::tanh_grad(conjugate(y), dz); }),
      paired_op("SigmoidGrad", [](auto y, auto dy) { return dy * y * (1 - y); },
                [](auto y, auto dy, auto, auto dz) { return dz * conjugate(dy * (1 - 2 * y)); },
                [](auto y, auto, auto, auto dz) { return math::sigmoid_grad(conjugate(y), dz); }),
  };
}
// clang-format on

}  // namespace runnel
