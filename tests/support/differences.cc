#include "support/differences.h"

#include <cmath>

#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

template <class T>
T slope(T& coordinate, bool is_single, FunctionRef<double()> value) {
  // Near the cube root of the precision, where the errors of rounding and of curvature balance.
  const T step = is_single ? 4e-3 : 2e-6;
  const T centre = coordinate;
  const T reach = step * std::max(T(1), std::abs(centre));
  const T above = coordinate = centre + reach;
  const double high = value();
  const T below = coordinate = centre - reach;
  const double low = value();
  coordinate = centre;
  return (high - low) / (above - below);
}

}  // namespace

Tensor central_differences(const Tensor& point, bool is_single, FunctionRef<double()> value) {
  const Tensor result(point.dtype(), point.shape());
  Tensor coordinates = real_parts(point);
  Tensor parts = real_parts(result);
  dispatch<Types<float, double>>(parts.dtype(), [&]<class T>() {
    for (int64_t i = 0; i < parts.size(); ++i)
      parts.values<T>()[i] = slope(coordinates.values<T>()[i], is_single, value);
  });
  return result;
}

}  // namespace runnel
