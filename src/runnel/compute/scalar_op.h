#pragma once

#include <cstdint>

namespace runnel {

/// The operations that know about hardware. Everything else is written in terms of them.
enum class ScalarOp : uint8_t {
  input,
  constant,
  cast,
  truncating_cast,
  add,
  sub,
  mul,
  div,  // Integers round towards zero.
  floor_div,
  floor_mod,
  max,  // NaN if either side is.
  min,
  neg,
  abs,
  conj,
  floor,
  sqrt,
  exp,
  log,
  tanh,
  sigmoid,
  pow,
  equal,
  less,
  less_equal,
  logical_and,
  logical_or,
  logical_not,
  select,
  multiply_add,
  round,  // Halves go to the even number.
  expm1,
  sin,
  cos,
  tan,
  atan2,
  copy_sign,
  next_after,
  real_part,
  imaginary_part,
  make_complex,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  count_ones,
  erfc,
  erf,
  log1p,
  asin,
  acos,
  atan,
  lgamma_unless_positive,
  gamma_fraction,
  gamma_fraction_slope,
  beta_fraction,
  zeta,
  rsqrt,  // Only where the arithmetic is in float32.
};

}  // namespace runnel
