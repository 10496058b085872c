#include "runnel/compute/fft/kernels.h"

#include <tuple>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/fft/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "runnel/compute/product/store-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

/// A complex number in each lane.
template <class Tag>
struct ComplexLanes {
  using T = hn::TFromD<Tag>;

  hn::Vec<Tag> real;
  hn::Vec<Tag> imag;

  static HWY_INLINE ComplexLanes all(std::complex<T> value) {
    return {hn::Set(Tag(), value.real()), hn::Set(Tag(), value.imag())};
  }
  static HWY_INLINE ComplexLanes load(const std::complex<T>* from) {
    ComplexLanes values;
    hn::LoadInterleaved2(Tag(), reinterpret_cast<const T*>(from), values.real, values.imag);
    return values;
  }
  HWY_INLINE void store(std::complex<T>* to) const {
    hn::StoreInterleaved2(real, imag, Tag(), reinterpret_cast<T*>(to));
  }

  HWY_INLINE ComplexLanes operator+(ComplexLanes other) const { return {real + other.real, imag + other.imag}; }
  HWY_INLINE ComplexLanes operator-(ComplexLanes other) const { return {real - other.real, imag - other.imag}; }
  HWY_INLINE ComplexLanes operator*(ComplexLanes other) const {
    return {hn::NegMulAdd(imag, other.imag, real * other.real), hn::MulAdd(imag, other.real, real * other.imag)};
  }
  HWY_INLINE ComplexLanes scaled(T factor) const {
    return {real * hn::Set(Tag(), factor), imag * hn::Set(Tag(), factor)};
  }
  HWY_INLINE ComplexLanes plus_scaled(ComplexLanes other, T factor) const {
    return {hn::MulAdd(other.real, hn::Set(Tag(), factor), real), hn::MulAdd(other.imag, hn::Set(Tag(), factor), imag)};
  }
  HWY_INLINE ComplexLanes plus_i_times(ComplexLanes other) const { return {real - other.imag, imag + other.real}; }
  HWY_INLINE ComplexLanes minus_i_times(ComplexLanes other) const { return {real + other.imag, imag - other.real}; }
  HWY_INLINE ComplexLanes conjugated(bool really) const { return {real, really ? hn::Neg(imag) : imag}; }
  HWY_INLINE ComplexLanes reversed() const { return {hn::Reverse(Tag(), real), hn::Reverse(Tag(), imag)}; }
};

template <class T>
struct FftLoops {
  using Tag = hn::ScalableTag<T>;
  using Lanes = ComplexLanes<Tag>;
  using Single = ComplexLanes<hn::CappedTag<T, 1>>;
  using Complex = std::complex<T>;
  static constexpr int64_t lanes = lanes_of<Tag>;

  static HWY_INLINE Lanes get(const T* real, const T* imag, int64_t sample) {
    return {hn::Load(Tag(), real + 2 * lanes * sample), hn::Load(Tag(), imag + 2 * lanes * sample)};
  }
  static HWY_INLINE void put(Lanes values, Bundle<T> bundle, int64_t sample) {
    hn::Store(values.real, Tag(), bundle.real + 2 * lanes * sample);
    hn::Store(values.imag, Tag(), bundle.imag + 2 * lanes * sample);
  }

  /// The samples of one butterfly.
  struct Wings {
    Bundle<T> bundle;
    int64_t first;
    int64_t spacing;
    const Complex* twiddles;  // Null where all are one.

    HWY_INLINE Lanes operator[](int64_t i) const { return get(bundle.real, bundle.imag, first + i * spacing); }
    HWY_INLINE void set(int64_t i, Lanes value) const {
      put(i > 0 && twiddles ? value * Lanes::all(twiddles[i - 1]) : value, bundle, first + i * spacing);
    }
  };

  static HWY_INLINE void butterfly_of_two(Wings x) {
    const Lanes difference = x[0] - x[1];
    x.set(0, x[0] + x[1]);
    x.set(1, difference);
  }

  static HWY_INLINE void butterfly_of_four(Wings x) {
    const Lanes even_sum = x[0] + x[2];
    const Lanes even_difference = x[0] - x[2];
    const Lanes odd_sum = x[1] + x[3];
    const Lanes odd_difference = x[1] - x[3];
    x.set(0, even_sum + odd_sum);
    x.set(1, even_difference.minus_i_times(odd_difference));
    x.set(2, even_sum - odd_sum);
    x.set(3, even_difference.plus_i_times(odd_difference));
  }

  /// Samples `j` and `radix - j` meet conjugate roots, so their sum takes the cosines and their difference the sines.
  template <int64_t MaxRadix>
  static HWY_INLINE void odd_butterfly(Wings x, int64_t radix, const Complex* roots) {
    const int64_t pairs = radix / 2;
    Lanes sums[MaxRadix / 2];
    Lanes differences[MaxRadix / 2];
    const Lanes head = x[0];
    Lanes total = head;
#pragma GCC unroll 2
    for (int64_t j = 0; j < pairs; ++j) {
      sums[j] = x[j + 1] + x[radix - 1 - j];
      differences[j] = x[j + 1] - x[radix - 1 - j];
      total = total + sums[j];
    }
    x.set(0, total);
#pragma GCC unroll 2
    for (int64_t k = 1; k <= pairs; ++k) {
      Lanes even = head;
      Lanes odd = Lanes::all(0);
      int64_t turn = 0;
#pragma GCC unroll 2
      for (int64_t j = 0; j < pairs; ++j) {
        turn += turn + k < radix ? k : k - radix;
        even = even.plus_scaled(sums[j], roots[turn].real());
        odd = odd.plus_scaled(differences[j], roots[turn].imag());
      }
      x.set(k, even.plus_i_times(odd));
      x.set(radix - k, even.minus_i_times(odd));
    }
  }

  /// `max_fft_radix` stands for any odd radix.
  template <int64_t Radix>
  static HWY_NOINLINE void run_butterflies(const FftPass<T>& pass, Bundle<T> signals, int64_t length) {
    const int64_t radix = Radix == max_fft_radix ? pass.radix : Radix;
    const int64_t spacing = pass.spacing;
    const Complex* twiddles = pass.twiddles.data();
    const Complex* roots = pass.roots.data();
    for (int64_t block = 0; block < length; block += radix * spacing) {
      for (int64_t i = 0; i < spacing; ++i) {
        const Wings wings{signals, block + i, spacing, i == 0 ? nullptr : twiddles + i * (radix - 1)};
        if constexpr (Radix == 2) {
          butterfly_of_two(wings);
        } else if constexpr (Radix == 4) {
          butterfly_of_four(wings);
        } else {
          odd_butterfly<Radix>(wings, radix, roots);
        }
      }
    }
  }

  static void run_pass(const FftPass<T>& pass, Bundle<T> signals, int64_t length) {
    switch (pass.radix) {
      case 2:
        return run_butterflies<2>(pass, signals, length);
      case 3:
        return run_butterflies<3>(pass, signals, length);
      case 4:
        return run_butterflies<4>(pass, signals, length);
      case 5:
        return run_butterflies<5>(pass, signals, length);
      default:
        return run_butterflies<max_fft_radix>(pass, signals, length);
    }
  }

  static void reorder(Bundle<T> from, std::span<const int32_t> order, T scale, const T* factors, Bundle<T> to) {
    for (int64_t i = 0; i < std::ssize(order); ++i) {
      const Lanes values = get(from.real, from.imag, order[i]).scaled(scale);
      put(factors ? values * get(factors, factors + lanes, i) : values, to, i);
    }
  }

  static void weigh(Bundle<T> from, const int32_t* order, T scale, std::span<const Complex> weights, Bundle<T> to) {
    for (int64_t i = 0; i < std::ssize(weights); ++i) {
      put(get(from.real, from.imag, order ? order[i] : i).scaled(scale) * Lanes::all(weights[i]), to, i);
    }
  }

  static void load_columns(const Complex* from, int64_t step, int64_t length, T* bundle) {
    for (int64_t i = 0; i < length; ++i) put(Lanes::load(from + i * step), {bundle, bundle + lanes}, i);
  }

  static void store_columns(const T* bundle, int64_t length, Complex* to, int64_t step) {
    for (int64_t i = 0; i < length; ++i) get(bundle, bundle + lanes, i).store(to + i * step);
  }

  static void from_reals(const T* from, int64_t count, Complex* to) {
    int64_t i = 0;
    for (; i + lanes <= count; i += lanes) Lanes{hn::LoadU(Tag(), from + i), hn::Zero(Tag())}.store(to + i);
    for (; i < count; ++i) to[i] = from[i];
  }

  static void to_reals(const Complex* from, int64_t count, T* to) {
    int64_t i = 0;
    for (; i + lanes <= count; i += lanes) hn::StoreU(Lanes::load(from + i).real, Tag(), to + i);
    for (; i < count; ++i) to[i] = from[i].real();
  }

  static void multiply(const Complex* from, const Complex* factors, bool conjugate, int64_t count, Complex* to) {
    const auto step = [&]<class L>(int64_t i, std::type_identity<L>) RUNNEL_VECTOR_LAMBDA {
      (L::load(from + i) * L::load(factors + i).conjugated(conjugate)).store(to + i);
    };
    int64_t i = 0;
    for (; i + lanes <= count; i += lanes) step(i, std::type_identity<Lanes>());
    for (; i < count; ++i) step(i, std::type_identity<Single>());
  }

  template <class L>
  static HWY_INLINE void blend_at(const Complex* values, const Complex* opposite, const Complex* shares, bool conjugate,
                                  Complex* to) {
    const L mirrored = L::load(opposite).reversed().conjugated(true);
    (mirrored + (L::load(values) - mirrored) * L::load(shares).conjugated(conjugate)).store(to);
  }

  static void blend_mirrored(const Complex* from, const Complex* shares, bool conjugate, int64_t count, Complex* to) {
    if (count <= lanes) {
      for (int64_t i = 1; i < count; ++i) blend_at<Single>(from + i, from + count - i, shares + i, conjugate, to + i);
      return;
    }
    for (int64_t next = 1; next < count; next += lanes) {
      const int64_t i = std::min(next, count - lanes);  // The last vector overlaps the one before it.
      blend_at<Lanes>(from + i, from + count - i - lanes + 1, shares + i, conjugate, to + i);
    }
  }

  static constexpr FftKernels<T> table{lanes,         run_pass,   reorder,  weigh,    load_columns,
                                       store_columns, from_reals, to_reals, multiply, blend_mirrored};
};

constexpr std::tuple fft_tables{FftLoops<float>::table, FftLoops<double>::table};

}  // namespace

const auto* all_fft_kernels() { return &fft_tables; }

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(all_fft_kernels);

template <class T>
const FftKernels<T>& fft_kernels() {
  return std::get<FftKernels<T>>(*HWY_DYNAMIC_DISPATCH(all_fft_kernels)());
}

template const FftKernels<float>& fft_kernels();
template const FftKernels<double>& fft_kernels();

}  // namespace runnel
#endif
