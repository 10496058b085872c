#pragma once

// Special functions of doubles, with TensorFlow's results outside their domains. Most are Eigen's, which this hides.

namespace runnel::special {

// Bessel functions of order 0 or 1. The modified ones are scaled, by e^-|x| and by e^x.

double bessel_j(int order, double x);
double bessel_y(int order, double x);
double scaled_bessel_i(int order, double x);
double scaled_bessel_k(int order, double x);

/// Hurwitz's.
double zeta(double x, double q);
double polygamma(double order, double x);
double igamma(double a, double x);
double igammac(double a, double x);
/// The derivative of `igamma` in `a`.
double igamma_slope(double a, double x);
/// The derivative in `a` of a gamma sample `x` whose quantile stays the same.
double gamma_sample_slope(double a, double x);
double betainc(double a, double b, double x);
double ndtri(double p);
double erfinv(double x);

}  // namespace runnel::special
