// Integers as strings of bits.

#include "runnel/compute/expr_functions.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {

OpTable bitwise_ops() {
  return {
      binary_op("BitwiseAnd", [](auto x, auto y) { return x & y; }),
      binary_op("BitwiseOr", [](auto x, auto y) { return x | y; }),
      binary_op("BitwiseXor", [](auto x, auto y) { return x ^ y; }),
      binary_op("LeftShift", [](auto x, auto y) { return x << y; }),
      binary_op("RightShift", [](auto x, auto y) { return x >> y; }),
      unary_op("Invert", [](auto x) { return x ^ (Expr::constant(0, x.dtype()) - 1); }),
      unary_op("PopulationCount", [](auto x) { return count_ones(x); }),
  };
}

}  // namespace runnel
