#include "runnel/cuda/source.h"

namespace runnel::cuda {

// The arithmetic matches compute/map/scalar_math.h and scalar_casts.cc.
constexpr std::string_view prelude = R"cuda(
using i8 = signed char; using i16 = short; using i32 = int; using i64 = long long;
using u8 = unsigned char; using u16 = unsigned short; using u32 = unsigned; using u64 = unsigned long long;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

#define UNROLL _Pragma("unroll")

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool is_real = same<T, float> || same<T, double>;
template <class T> constexpr bool is_narrow = same<T, f16> || same<T, bf16>;

template <class T, int N> struct alignas(sizeof(T) * N) Pack { T at[N]; };
template <int N, class T> Pack<T, N> load(const T* from) { return *reinterpret_cast<const Pack<T, N>*>(from); }
template <int N, class T> void store(T* to, Pack<T, N> pack) { *reinterpret_cast<Pack<T, N>*>(to) = pack; }

// Each kernel calls this before it touches memory. It may have been launched early, while those before it still run.
// So no input is `__restrict__`: the compiler would take its elements for constants, and might load them sooner.
inline void start_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

template <class T> T from_bits(u64 bits) {
  if constexpr (same<T, float>) return __uint_as_float(u32(bits));
  else if constexpr (same<T, double>) return __longlong_as_double(i64(bits));
  else if constexpr (is_narrow<T>) return {u16(bits)};
  else return T(bits);
}
template <class T> T infinity() { return T(__uint_as_float(0x7f800000)); }

template <class To, class From> To convert(From x) {
  if constexpr (same<To, From>) {
    return x;
  } else if constexpr (same<From, f16>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return convert<To>(wide);
  } else if constexpr (same<From, bf16>) {
    return convert<To>(__uint_as_float(u32(x.bits) << 16));
  } else if constexpr (same<To, f16>) {
    f16 narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(float(x)));
    return narrow;
  } else if constexpr (same<To, bf16>) {
    const u32 bits = __float_as_uint(float(x));
    return {u16(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
  } else if constexpr (is_real<From> && !is_real<To> && !same<To, bool>) {
    if (sizeof(To) < 4 || same<To, i32>) return To(fabs(x) < From(0x1p31) ? i32(x) : i32(1u << 31));
    if (same<To, u64> && x >= From(0x1p63)) return x < From(0x1p64) ? To(x) : To(0);
    return To(fabs(x) < From(0x1p63) ? i64(x) : i64(1ull << 63));
  } else {
    return To(x);
  }
}

template <class T> auto wrapping(T x) {
  if constexpr (is_real<T>) return x;
  else if constexpr (sizeof(T) == 8) return u64(x);
  else return u32(x);
}
template <class T> T op_add(T a, T b) { return T(wrapping(a) + wrapping(b)); }
template <class T> T op_sub(T a, T b) { return T(wrapping(a) - wrapping(b)); }
template <class T> T op_mul(T a, T b) { return T(wrapping(a) * wrapping(b)); }
template <class T> T op_div(T a, T b) { return a / b; }
template <class T> T op_max(T a, T b) { return a > b || a != a ? a : b; }
template <class T> T op_min(T a, T b) { return a < b || a != a ? a : b; }
template <class T> T op_neg(T x) { return T(-wrapping(x)); }
template <class T> T op_abs(T x) {
  if constexpr (is_real<T>) return fabs(x);
  else return x > 0 ? x : op_neg(x);
}
template <class T> T op_floor_mod(T a, T b) {
  const T remainder = fmod(a, b);
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}
template <class T> T op_rsqrt(T x) { return T(1) / sqrt(x); }
// The CPU's formula, so that the two round alike near one, where the gradient 1 - y * y magnifies the last bit.
template <class T> T op_tanh(T x) {
  const T e = expm1(2 * op_min(fabs(x), T(20)));
  return copysign(e / (e + 2), x);
}
template <class T> T op_sigmoid(T x) { return T(1) / (T(1) + exp(-x)); }
template <class T> bool op_equal(T a, T b) { return a == b; }
template <class T> bool op_less(T a, T b) { return a < b; }
template <class T> bool op_less_equal(T a, T b) { return a <= b; }
inline bool op_and(bool a, bool b) { return a && b; }
inline bool op_or(bool a, bool b) { return a || b; }
template <class T> T op_bit_and(T a, T b) { return a & b; }
template <class T> T op_bit_or(T a, T b) { return a | b; }
template <class T> T op_bit_xor(T a, T b) { return a ^ b; }
template <class T> T clamped_shift(T by) { return op_min(op_max(by, T(0)), T(8 * sizeof(T) - 1)); }
template <class T> T op_shift_left(T x, T by) { return T(wrapping(x) << clamped_shift(by)); }
template <class T> T op_shift_right(T x, T by) { return T(x >> clamped_shift(by)); }
template <class T> u8 op_count_ones(T x) { return u8(__popcll(u64(x) << (64 - 8 * sizeof(T)))); }
template <class T> T op_select(bool condition, T a, T b) { return condition ? a : b; }

// Gives each of Count threads, which are Step apart in a block of 256, the combination of all their values.
template <int Count, int Step, class T, class Combine> T across_threads(T value, Combine combine) {
  constexpr int span = Count * Step;
  if constexpr (span > 32 && Count > 1) {
    __shared__ T values[256];
    __syncthreads();
    values[threadIdx.x] = value;
    __syncthreads();
    constexpr int jump = Step > 32 ? Step : 32;
    const int first = threadIdx.x / span * span + threadIdx.x % jump;
    value = values[first];
    for (int i = jump; i < span; i += jump) value = combine(value, values[first + i]);
  }
  for (int distance = Step; distance < span && distance < 32; distance *= 2) {
    value = combine(value, T(__shfl_xor_sync(~0u, wrapping(value), distance)));
  }
  return value;
}

template <int Input, int Output, int Size, int Stride, int Dilation, int Pad> struct Axis {
  static constexpr int input = Input, output = Output, size = Size, stride = Stride, dilation = Dilation, pad = Pad;
};
)cuda";

}  // namespace runnel::cuda
