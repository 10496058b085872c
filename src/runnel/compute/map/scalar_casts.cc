#include <bit>
#include <limits>

#include "runnel/compute/map/loops.h"
#include "runnel/compute/map/scalar_math.h"
#include "runnel/tensor/dispatch.h"

namespace runnel::map {
namespace {

using Castable = Join<Types<float, double, bool>, Integers, Complexes>;

/// C++ leaves a float that does not fit undefined. This gives what TensorFlow gets from x86 on every machine: the
/// lowest int32 or int64, wrapped to `To`.
template <Integer To, class From>
To float_to_integer(From x) {
  using Via = std::conditional_t<sizeof(To) < 4 || std::is_same_v<To, int32_t>, int32_t, int64_t>;
  constexpr Via lowest = std::numeric_limits<Via>::lowest();
  constexpr From limit = -static_cast<From>(lowest);
  if (std::is_same_v<To, uint64_t> && x >= limit) return x < 2 * limit ? static_cast<To>(x) : 0;
  return static_cast<To>(std::abs(x) < limit ? static_cast<Via>(x) : lowest);
}

template <class To, class From>
To convert(From x) {
  if constexpr (Complex<From> && !Complex<To>) {
    return convert<To>(x.real());
  } else if constexpr (Complex<To> && !Complex<From>) {
    return static_cast<typename To::value_type>(x);
  } else if constexpr (Integer<To> && std::is_floating_point_v<From>) {
    return float_to_integer<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

template <class From, class To>
void cast_loop(void* out, const void* a, const void*, const void*, int64_t count, unsigned) {
  for (int64_t i = 0; i < count; ++i) static_cast<To*>(out)[i] = convert<To>(static_cast<const From*>(a)[i]);
}

template <class... From, class... To>
Loop find_among(DType from, DType to, Types<From...>, Types<To...>) {
  Loop found = nullptr;
  const auto try_source = [&]<class Source>() {
    if (from == dtype_of<Source>) ((found = to == dtype_of<To> ? cast_loop<Source, To> : found), ...);
  };
  (try_source.template operator()<From>(), ...);
  return found;
}

/// Keeps `Kept` bits of mantissa in each of the `Parts` reals of an element.
template <class Real, int Parts, int Kept>
void truncate_loop(void* out, const void* a, const void*, const void*, int64_t count, unsigned) {
  using Bits = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;
  constexpr Bits mask = ~Bits{0} << (std::numeric_limits<Real>::digits - 1 - Kept);
  for (int64_t i = 0; i < count * Parts; ++i) {
    const Real x = static_cast<const Real*>(a)[i];
    // A NaN stays whole, lest it become an infinity. GCC 12 drops the mask 0xffff0000 from one arm of a conditional.
    const Bits kept = mask | (Bits{0} - std::isnan(x));
    static_cast<Real*>(out)[i] = std::bit_cast<Real>(std::bit_cast<Bits>(x) & kept);
  }
}

template <class Real, int Parts>
Loop truncation_to(DType to) {
  if (to == DType::bfloat16) return truncate_loop<Real, Parts, 7>;
  if (to == DType::float16) return truncate_loop<Real, Parts, 10>;
  if (to == DType::float32 || to == DType::complex64) return truncate_loop<Real, Parts, 23>;
  return scalar_copy(sizeof(Real) * Parts);
}

}  // namespace

Loop scalar_cast(DType from, DType to) {
  using Narrow = Types<Half, BFloat16>;
  if (Narrow::dtypes.contains(from)) return find_among(from, to, Narrow(), Types<float>());
  if (Narrow::dtypes.contains(to)) return find_among(from, to, Types<float>(), Narrow());
  return find_among(from, to, Castable(), Castable());
}

Loop truncation(DType from, DType to) {
  if (from == DType::float32) return truncation_to<float, 1>(to);
  if (from == DType::complex64) return truncation_to<float, 2>(to);
  return from == DType::float64 ? truncation_to<double, 1>(to) : truncation_to<double, 2>(to);
}

}  // namespace runnel::map
