#include "runnel/cli/convert.h"

#include <array>
#include <cmath>
#include <limits>

#include "runnel/tensor/dispatch.h"

namespace runnel::cli {
namespace {

using Convertible = Join<Reals, Types<bool>>;
/// Holds every value of those types, so that each type needs one loop in and one out.
using Exact = long double;
static_assert(std::numeric_limits<Exact>::digits >= 64);

template <class T>
T narrowed(Exact value, bool may_round) {
  if constexpr (std::is_integral_v<T>) {
    const bool in_range = value >= std::numeric_limits<T>::min() && value <= std::numeric_limits<T>::max();
    if (in_range && static_cast<T>(value) == value) return static_cast<T>(value);
  } else {
    const T result(static_cast<Widened<T>>(value));
    const Widened<T> kept = result;
    if (kept == value || (may_round && std::isfinite(kept) == std::isfinite(value))) return result;
  }
  throw InvalidArgument("{} cannot hold its value {}", dtype_of<T>, static_cast<double>(value));
}

}  // namespace

Tensor convert_numbers(const Tensor& tensor, DType dtype) {
  if (!Convertible::dtypes.contains(tensor.dtype()) || !Convertible::dtypes.contains(unquantized(dtype))) {
    throw InvalidArgument("{} does not convert to {}", tensor.dtype(), dtype);
  }
  const bool may_round = floats.contains(tensor.dtype());
  Tensor result(dtype, tensor.shape());
  std::array<Exact, 512> block{};
  for (int64_t first = 0; first < tensor.size(); first += std::ssize(block)) {
    const int64_t count = std::min(std::ssize(block), tensor.size() - first);
    dispatch<Convertible>(tensor.dtype(), [&]<class T>() {
      const std::span<const T> from = tensor.values<T>().subspan(first);
      for (int64_t i = 0; i < count; ++i) block[i] = static_cast<Widened<T>>(from[i]);
    });
    dispatch<Convertible>(unquantized(dtype), [&]<class T>() {
      const std::span<T> to = result.values<T>().subspan(first);
      for (int64_t i = 0; i < count; ++i) to[i] = narrowed<T>(block[i], may_round);
    });
  }
  return result;
}

}  // namespace runnel::cli
