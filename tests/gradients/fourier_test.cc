#include "gradients/table.h"

namespace runnel::gradient_table {
namespace {

GRADIENT_ROWS(fourier) {
  for (const char* name : {"FFT", "IFFT", "FFT2D", "IFFT2D", "FFT3D", "IFFT3D"})
    row(name, {as_complex(normal({2, 2, 3}))});
  const Attrs to_complex{{"Tcomplex", DType::complex128}};
  const Attrs to_real{{"Treal", DType::float64}};
  // The lengths are even and odd, and some leave part of the input unused.
  for (const int length : {4, 5}) {
    row("RFFT", {normal({2, 5}), ints({length})}, to_complex);
    row("RFFT2D", {normal({3, 5}), ints({3, length})}, to_complex);
    row("IRFFT", {as_complex(normal({2, 4})), ints({length})}, to_real);
    row("IRFFT2D", {as_complex(normal({4, 3})), ints({3, length})}, to_real);
  }
  row("RFFT3D", {normal({2, 3, 2}), ints({2, 3, 2})}, to_complex);
  row("IRFFT3D", {as_complex(normal({2, 3, 2})), ints({2, 3, 3})}, to_real);
}

}  // namespace
}  // namespace runnel::gradient_table
