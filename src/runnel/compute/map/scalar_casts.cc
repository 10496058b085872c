#include <bit>
#include <limits>

#include "runnel/compute/map/loops.h"
#include "runnel/compute/map/scalar_math.h"
#include "runnel/tensor/dispatch.h"

namespace runnel::map {
namespace {

using Castable = Join<Types<float, double>, Complexes>;

/// A float of one byte. Codes from `Overflow` up are not finite, and all but perhaps that one are NaN.
template <int MantissaBits, int Overflow>
struct Float8 {
  static constexpr int lowest_exponent = 2 - (1 << (6 - MantissaBits));
  static constexpr int nan = 0x7f;
  uint8_t bits;

  explicit Float8(float x) : bits((std::signbit(x) ? 0x80 : 0) | encode(std::abs(x))) {}

  explicit operator float() const {
    const float magnitude = decode(bits & 0x7f);
    return bits >= 0x80 ? -magnitude : magnitude;
  }

  /// Rounds to nearest, ties to even. A mantissa's leading one adds to the exponent, so denormals need no special case.
  static int encode(float x) {
    if (!std::isfinite(x)) return std::isnan(x) ? nan : Overflow;
    const int exponent = std::max(std::ilogb(x), lowest_exponent);
    const int mantissa = static_cast<int>(std::nearbyint(std::ldexp(x, MantissaBits - exponent)));
    return std::min(((exponent - lowest_exponent) << MantissaBits) + mantissa, Overflow);
  }

  static float decode(int code) {
    if (code >= Overflow) return code == Overflow && code != nan ? INFINITY : NAN;
    const int doublings = std::max((code >> MantissaBits) - 1, 0);
    return std::ldexp(static_cast<float>(code - (doublings << MantissaBits)),
                      doublings + lowest_exponent - MantissaBits);
  }
};

/// An integer in the low half of a byte.
template <class Byte>
struct Nibble {
  uint8_t bits;

  explicit Nibble(Byte x) : bits(x & 0xf) {}
  explicit operator Byte() const { return static_cast<Byte>(static_cast<Byte>(bits << 4) >> 4); }
};

template <class From, class To>
void cast_loop(void* out, const void* a, const void*, const void*, int64_t count, unsigned) {
  for (int64_t i = 0; i < count; ++i) static_cast<To*>(out)[i] = convert<To>(static_cast<const From*>(a)[i]);
}

template <class... T>
Loop find_among(DType from, DType to, Types<T...>) {
  Loop found = nullptr;
  const auto try_source = [&]<class Source>() {
    if (from == dtype_of<Source>) ((found = to == dtype_of<T> ? cast_loop<Source, T> : found), ...);
  };
  (try_source.template operator()<T>(), ...);
  return found;
}

template <class Stored, class Computed>
Loop storage_cast(DType from, DType to) {
  if (to == dtype_of<Computed>) return cast_loop<Stored, Computed>;
  return from == dtype_of<Computed> ? cast_loop<Computed, Stored> : nullptr;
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
  if (to == DType::float8_e5m2) return truncate_loop<Real, Parts, 2>;
  if (to == DType::float8_e4m3fn) return truncate_loop<Real, Parts, 3>;
  if (to == DType::bfloat16) return truncate_loop<Real, Parts, 7>;
  if (to == DType::float16) return truncate_loop<Real, Parts, 10>;
  if (to == DType::float32 || to == DType::complex64) return truncate_loop<Real, Parts, 23>;
  return scalar_copy(sizeof(Real) * Parts);
}

}  // namespace

Loop scalar_cast(DType from, DType to) {
  const auto involves = [&](DType dtype) { return from == dtype || to == dtype; };
  if (involves(DType::float16)) return storage_cast<Half, float>(from, to);
  if (involves(DType::bfloat16)) return storage_cast<BFloat16, float>(from, to);
  if (involves(DType::float8_e5m2)) return storage_cast<Float8<2, 0x7c>, float>(from, to);
  if (involves(DType::float8_e4m3fn)) return storage_cast<Float8<3, 0x7f>, float>(from, to);
  if (involves(DType::int4)) return storage_cast<Nibble<int8_t>, int8_t>(from, to);
  if (involves(DType::uint4)) return storage_cast<Nibble<uint8_t>, uint8_t>(from, to);
  return find_among(from, to, Castable());
}

Loop truncation(DType from, DType to) {
  if (from == DType::float32) return truncation_to<float, 1>(to);
  if (from == DType::complex64) return truncation_to<float, 2>(to);
  return from == DType::float64 ? truncation_to<double, 1>(to) : truncation_to<double, 2>(to);
}

}  // namespace runnel::map
