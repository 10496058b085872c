#pragma once

// The inner loops of Fourier transforms, which are compiled for each instruction set. `T` is float or double.
//
// A *bundle* holds as many signals as a vector has lanes, one in each. For every sample it has a vector of real parts
// and then one of imaginary parts, so butterflies need no shuffles, whatever the length.

#include <complex>
#include <cstdint>
#include <span>
#include <vector>

namespace runnel {

/// A butterfly takes time in the square of its radix. Above this, Bluestein's convolution is faster.
inline constexpr int64_t max_fft_radix = 61;

/// One in-place pass of decimation in frequency, over blocks of `radix * spacing` samples.
template <class T>
struct FftPass {
  int64_t radix;  // Two, four or an odd prime.
  int64_t spacing;
  std::vector<std::complex<T>> roots;     // Of unity, for the radix.
  std::vector<std::complex<T>> twiddles;  // `radix - 1` for each butterfly of a block.
};

/// An inverse transform is a forward one with the two parts of each number exchanged, which costs nothing here.
template <class T>
struct Bundle {
  T* real;
  T* imag;
};

template <class T>
struct FftKernels {
  using Complex = std::complex<T>;

  int64_t lanes;
  void (*run_pass)(const FftPass<T>& pass, Bundle<T> signals, int64_t length);
  /// `to[i] = scale * from[order[i]]`, and also times `factors[i]` unless those are null. They may be in `to`.
  void (*reorder)(Bundle<T> from, std::span<const int32_t> order, T scale, const T* factors, Bundle<T> to);
  /// `to[i] = scale * weights[i] * from[order[i]]`. If `order` is null it is the identity, and `from` may be `to`.
  void (*weigh)(Bundle<T> from, const int32_t* order, T scale, std::span<const Complex> weights, Bundle<T> to);
  /// Between a bundle and `lanes` signals that lie side by side, with their samples `step` apart.
  void (*load_columns)(const Complex* from, int64_t step, int64_t length, T* bundle);
  void (*store_columns)(const T* bundle, int64_t length, Complex* to, int64_t step);
  void (*from_reals)(const T* from, int64_t count, Complex* to);
  void (*to_reals)(const Complex* from, int64_t count, T* to);
  /// `to[i] = from[i] * factors[i]`, or times its conjugate.
  void (*multiply)(const Complex* from, const Complex* factors, bool conjugate, int64_t count, Complex* to);
  /// For `0 < i < count`, `to[i]` is `share` of `from[i]` plus `1 - share` of the conjugate of `from[count - i]`,
  /// where `share` is `shares[i]` or its conjugate.
  void (*blend_mirrored)(const Complex* from, const Complex* shares, bool conjugate, int64_t count, Complex* to);
};

/// Those of the instruction set that is in force.
template <class T>
const FftKernels<T>& fft_kernels();

}  // namespace runnel
