#pragma once

// Discrete Fourier transforms of any length above zero. `T` is float or double. An inverse divides by the length.

#include <complex>
#include <cstdint>

#include "runnel/base/thread_pool.h"

namespace runnel {

enum class FftDirection : uint8_t { forward, inverse };

/// A dense array of [outer, length, inner], which is transformed along the middle axis.
struct FftShape {
  int64_t outer;
  int64_t length;
  int64_t inner = 1;
};

/// `from` may be `to`.
template <class T>
void complex_fft(const std::complex<T>* from, std::complex<T>* to, FftShape shape, FftDirection direction,
                 ThreadPool& pool);

/// From rows of `length` samples to rows of the `length / 2 + 1` frequencies that are not negative.
template <class T>
void real_fft(const T* from, std::complex<T>* to, int64_t rows, int64_t length, ThreadPool& pool);

/// The reverse. It ignores the imaginary parts that the spectrum of a real signal cannot have.
template <class T>
void inverse_real_fft(const std::complex<T>* from, T* to, int64_t rows, int64_t length, ThreadPool& pool);

}  // namespace runnel
