// Arithmetic on two numbers.

#include "runnel/graph/operators.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/recipes.h"

namespace runnel {
namespace {

AnyOperand unchanged(AnyOperand, AnyOperand, AnyOperand, AnyOperand dz) { return dz; }

OpSpec add_op(std::string_view name) {
  OpSpec op = binary_op(name, [](auto x, auto y) { return x + y; }, unchanged, unchanged);
  op.kernel = plain_kernel([](KernelContext& c) { combine_strings<std::string>(c, std::plus()); });
  return op;
}

OpSpec div_op(std::string_view name) {
  return binary_op(
      name, [](auto x, auto y) { return x / y; }, [](auto, auto y, auto, auto dz) { return dz / conjugate(y); },
      [](auto x, auto y, auto, auto dz) { return dz * conjugate(-x / y / y); });
}

/// Where the logarithm of the base is not defined, the power counts as flat in its exponent.
AnyOperand exponent_gradient(AnyOperand x, AnyOperand, AnyOperand z, AnyOperand dz) {
  const auto has_log = complexes.contains(x.dtype()) ? x != 0 : x > 0;
  return dz * conjugate(z) * math::log(math::select(has_log, conjugate(x), 1));
}

/// One, but zero where `x` is: the ops that are zero there whatever their other input count as flat in `x` too.
AnyOperand nonzero_mark(const AnyOperand& x) { return cast<Any>(x != 0, {.dst_t = x.dtype()}); }

}  // namespace

// clang-format off
OpTable arithmetic_ops() {
  return {
      add_op("Add"),
      add_op("AddV2"),
      div_op("Div"),
      div_op("RealDiv"),
      binary_op("Sub", [](auto x, auto y) { return x - y; },
                unchanged,
                [](auto, auto, auto, auto dz) { return -dz; }),
      binary_op("Mul", [](auto x, auto y) { return x * y; },
                [](auto, auto y, auto, auto dz) { return dz * conjugate(y); },
                [](auto x, auto, auto, auto dz) { return dz * conjugate(x); }),
      binary_op("DivNoNan", [](auto x, auto y) { return select(y == 0, 0, x / y); },
                [](auto, auto y, auto, auto dz) { return math::div_no_nan(dz, conjugate(y)); },
                [](auto, auto y, auto z, auto dz) { return dz * conjugate(math::div_no_nan(-z, y)); }),
      // As in TensorFlow, the gradients of these four do not conjugate.
      binary_op("MulNoNan", [](auto x, auto y) { return select(y == 0, 0, x * y); },
                [](auto, auto y, auto, auto dz) { return math::mul_no_nan(dz, y); },
                [](auto x, auto, auto, auto dz) { return math::mul_no_nan(x, dz); }),
      binary_op("Xdivy", [](auto x, auto y) { return select(x == 0, 0, x / y); },
                [](auto x, auto y, auto, auto dz) { return dz * math::xdivy(nonzero_mark(x), y); },
                [](auto, auto y, auto z, auto dz) { return dz * math::xdivy(-z, y); }),
      binary_op("Xlogy", [](auto x, auto y) { return select(x == 0, 0, x * log(y)); },
                [](auto x, auto y, auto, auto dz) { return dz * math::xlogy(nonzero_mark(x), y); },
                [](auto x, auto y, auto, auto dz) { return dz * math::xdivy(x, y); }),
      binary_op("Xlog1py", [](auto x, auto y) { return select(x == 0, 0, x * widened(y, log1p_of)); },
                [](auto x, auto y, auto, auto dz) { return dz * math::xlog1py(nonzero_mark(x), y); },
                [](auto x, auto y, auto, auto dz) { return dz * math::xdivy(x, y + 1); }),
      binary_op("FloorDiv", [](auto x, auto y) { return floor_div(x, y); }),
      binary_op("FloorMod", [](auto x, auto y) { return floor_mod(x, y); },
                unchanged,
                [](auto x, auto y, auto, auto dz) { return dz * -math::floor_div(x, y); }),
      binary_op("Pow", [](auto x, auto y) { return pow(x, y); },
                [](auto x, auto y, auto, auto dz) { return dz * conjugate(y * math::pow(x, y - 1)); },
                exponent_gradient),
      binary_op("Maximum", [](auto x, auto y) { return max(x, y); },
                [](auto x, auto y, auto, auto dz) { return math::select(x >= y, dz, 0); },
                [](auto x, auto y, auto, auto dz) { return math::select(x >= y, 0, dz); }),
      binary_op("Minimum", [](auto x, auto y) { return min(x, y); },
                [](auto x, auto y, auto, auto dz) { return math::select(x <= y, dz, 0); },
                [](auto x, auto y, auto, auto dz) { return math::select(x <= y, 0, dz); }),
      binary_op("SquaredDifference", [](auto x, auto y) { return (x - y) * conj(x - y); },
                [](auto x, auto y, auto, auto dz) { return 2 * dz * (x - y); },
                [](auto x, auto y, auto, auto dz) { return 2 * dz * (y - x); }),
  };
}
// clang-format on

}  // namespace runnel
