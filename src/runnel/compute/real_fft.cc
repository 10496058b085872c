#include "runnel/compute/real_fft.h"

#include <numbers>

namespace runnel {
namespace {

using Complex = std::complex<double>;

/// The standard product calls a library function to sort out infinities.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

}  // namespace

RealFft::RealFft(int64_t length) : roots_(length / 2), reversed_(length / 2) {
  const size_t half = roots_.size();
  for (size_t i = 0; i < half; ++i) {
    roots_[i] = std::polar(1.0, -std::numbers::pi * static_cast<double>(i) / static_cast<double>(half));
    reversed_[i] = reversed_[i / 2] / 2 + i % 2 * (half / 2);
  }
}

// Pairs of samples are transformed as complex numbers, and the spectra of the even and odd ones then told apart.
void RealFft::operator()(std::span<const double> signal, std::span<Complex> spectrum) const {
  const size_t half = roots_.size();
  for (size_t i = 0; i < half; ++i) spectrum[reversed_[i]] = {signal[2 * i], signal[2 * i + 1]};
  for (size_t width = 1, step = half; width < half; width *= 2, step /= 2) {
    for (size_t start = 0; start < half; start += 2 * width) {
      for (size_t i = 0; i < width; ++i) {
        const Complex turned = times(spectrum[start + width + i], roots_[i * step]);
        spectrum[start + width + i] = spectrum[start + i] - turned;
        spectrum[start + i] += turned;
      }
    }
  }
  spectrum[half] = spectrum[0];
  for (size_t i = 0; i <= half / 2; ++i) {
    const Complex mirrored = std::conj(spectrum[half - i]);
    const Complex even = 0.5 * (spectrum[i] + mirrored);
    const Complex odd = times(times(spectrum[i] - mirrored, {0, -0.5}), roots_[i]);
    spectrum[i] = even + odd;
    spectrum[half - i] = std::conj(even - odd);
  }
}

}  // namespace runnel
