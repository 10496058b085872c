#pragma once

#include <complex>
#include <cstdint>
#include <span>
#include <vector>

namespace runnel {

/// The discrete Fourier transform of real signals whose length is a power of two, and at least 2.
class RealFft {
 public:
  explicit RealFft(int64_t length);

  /// `spectrum` gets the `length / 2 + 1` frequencies that are not negative.
  void operator()(std::span<const double> signal, std::span<std::complex<double>> spectrum) const;

 private:
  std::vector<std::complex<double>> roots_;  // The first half of the roots of unity, clockwise.
  std::vector<size_t> reversed_;             // Each index of those, with its bits reversed.
};

}  // namespace runnel
