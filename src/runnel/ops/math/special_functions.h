#pragma once

// Eigen's special functions of doubles, which recipes are fitted to.

namespace runnel::special {

// Bessel functions of order 0 or 1. The modified ones are scaled, by e^-|x| and by e^x.

double bessel_j(int order, double x);
double bessel_y(int order, double x);
double scaled_bessel_i(int order, double x);
double scaled_bessel_k(int order, double x);

double ndtri(double p);

}  // namespace runnel::special
