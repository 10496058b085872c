#pragma once

// Recipes of the gamma function that other functions are made of. They take float64s above zero.

#include "runnel/compute/expr.h"

namespace runnel {

Expr positive_lgamma(const Expr& z);
Expr positive_digamma(const Expr& z);

}  // namespace runnel
