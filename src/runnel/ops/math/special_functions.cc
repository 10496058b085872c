#include "runnel/ops/math/special_functions.h"

#include <unsupported/Eigen/SpecialFunctions>

namespace runnel::special {

namespace eigen = Eigen::numext;

double bessel_j(int order, double x) { return order == 0 ? eigen::bessel_j0(x) : eigen::bessel_j1(x); }
double bessel_y(int order, double x) { return order == 0 ? eigen::bessel_y0(x) : eigen::bessel_y1(x); }
double scaled_bessel_i(int order, double x) { return order == 0 ? eigen::bessel_i0e(x) : eigen::bessel_i1e(x); }
double scaled_bessel_k(int order, double x) { return order == 0 ? eigen::bessel_k0e(x) : eigen::bessel_k1e(x); }

double ndtri(double p) { return eigen::ndtri(p); }

}  // namespace runnel::special
