#pragma once

// Recipes of the gamma function that other functions are made of. They take float64s above zero.

#include "runnel/compute/expr.h"

namespace runnel {

Expr positive_lgamma(const Expr& z);
Expr positive_digamma(const Expr& z);
/// log(gamma(1 + a)) for `a` up to 2. It keeps the bits of a small `a` that the sum would round away.
Expr lgamma_1p(const Expr& a);

}  // namespace runnel
