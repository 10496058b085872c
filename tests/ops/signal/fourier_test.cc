#include <numbers>

#include "runnel/compute/instruction_set.h"
#include "support/named_ops.h"

namespace runnel {
namespace {

using Complex = std::complex<double>;

Tensor ints(const Literal& values) { return tensor<int32_t>(values); }

Tensor run(const char* name, const std::vector<Tensor>& inputs, const Attrs& attrs = {}) {
  Eager eager;
  std::vector<AnyOperand> operands;
  for (const Tensor& input : inputs) operands.push_back(constant(eager, input));
  return apply_op(name, operands, attrs).outputs[0].tensor();
}

Tensor as(DType dtype, const Tensor& x) { return run("Cast", {x}, {{"DstT", dtype}}); }

/// The transform by its definition, at the first `count` frequencies of a signal cut or padded to `length`.
Tensor plain_transform(const Tensor& signals, int axis, int64_t length, int64_t count) {
  const Tensor wide = as(DType::complex128, signals);
  const Complex* x = wide.values<Complex>().data();
  const int64_t given = signals.shape()[axis];
  const int64_t inner = dense_strides(signals.shape())[axis];
  std::vector<Complex> roots;
  for (int64_t i = 0; i < length; ++i) roots.push_back(std::polar(1.0, -2 * std::numbers::pi * i / length));
  Dims sizes = signals.shape().dims();
  sizes[axis] = count;
  Tensor result = zeros<Complex>(sizes);
  Complex* y = result.values<Complex>().data();
  for (int64_t i = 0; i < result.size(); ++i) {
    const Complex* signal = x + i / inner / count * given * inner + i % inner;
    for (int64_t j = 0; j < std::min(given, length); ++j)
      y[i] += signal[j * inner] * roots[i / inner % count * j % length];
  }
  return result;
}

Tensor plain_transform(const Tensor& x, int axis) { return plain_transform(x, axis, x.shape()[axis], x.shape()[axis]); }

Tolerance tolerance_for(DType dtype, int64_t length) {
  const bool is_single = dtype == DType::float32 || dtype == DType::complex64;
  return {.absolute = std::sqrt(static_cast<double>(length)) * (is_single ? 2e-6 : 1e-13)};
}

/// Every radix, whole and partial bundles, a folded length, large primes, and bundles that outgrow L1.
std::vector<Shape> batches() {
  return {{3, 1},   {17, 2},  {2, 3},   {35, 8},  {18, 60},  {2, 77}, {1, 122},
          {19, 67}, {2, 134}, {1, 512}, {1, 315}, {17, 375}, {6, 263}};
}

TEST(Fft, MatchesTheDefinitionAndIsUndoneByIfft) {
  for (const Shape& shape : batches()) {
    const Tensor signals = random_tensor(DType::complex64, shape, 1);
    const Tensor expected = plain_transform(signals, 1);
    for (const InstructionSet& set : available_instruction_sets()) {
      const ForceInstructionSet force(set);
      for (const DType dtype : {DType::complex64, DType::complex128}) {
        SCOPED_TRACE(fmt::format("{} {} on {}", dtype, shape, set.name));
        expect_near(run("FFT", {as(dtype, signals)}), as(dtype, expected), tolerance_for(dtype, shape[1]));
        expect_near(run("IFFT", {as(dtype, expected)}), as(dtype, signals), tolerance_for(dtype, 1));
      }
    }
  }
}

TEST(Rfft, MatchesTheDefinitionAndIsUndoneByIrfft) {
  for (const Shape& shape : batches()) {
    const Tensor signals = random_tensor<float>(shape);
    const Tensor expected = as(DType::complex64, plain_transform(signals, 1, shape[1], shape[1] / 2 + 1));
    for (const InstructionSet& set : available_instruction_sets()) {
      const ForceInstructionSet force(set);
      SCOPED_TRACE(fmt::format("{} on {}", shape, set.name));
      expect_near(run("RFFT", {signals, ints({shape[1]})}), expected, tolerance_for(DType::float32, shape[1]));
      expect_near(run("IRFFT", {expected, ints({shape[1]})}), signals, tolerance_for(DType::float32, 1));
    }
  }
}

TEST(Fft, TakesLongSignalsOfAnyLength) {
  for (const int64_t length : {6000, 4099}) {
    const Tensor signals = random_tensor<Complex>({2, length});
    const Tensor spectra = run("FFT", {signals});
    const Tensor first = plain_transform(signals.rows(1, 2), 1, length, 9);
    expect_near(spectra.view(length, {1, 9}), first, tolerance_for(DType::complex128, length));
    expect_near(run("IFFT", {spectra}), signals, tolerance_for(DType::complex128, 1));
  }
}

TEST(Fft, EachVersionTransformsItsLastAxes) {
  const Tolerance tolerance = tolerance_for(DType::complex64, 3 * 67 * 18);
  const Tensor x = random_tensor(DType::complex64, {3, 67, 18}, 1);
  Tensor expected = x;
  int axis = 2;
  for (const std::string suffix : {"", "2D", "3D"}) {
    expected = as(DType::complex64, plain_transform(expected, axis--));
    for (const std::string prefix : {"", "Batch"}) {
      expect_near(run((prefix + "FFT" + suffix).c_str(), {x}), expected, tolerance);
      expect_near(run((prefix + "IFFT" + suffix).c_str(), {expected}), x, tolerance_for(DType::complex64, 1));
    }
  }
}

TEST(FftNd, CropsAndPadsAnyAxes) {
  const Tensor x = random_tensor<Complex>({4, 2, 3});
  const Tensor spectrum = plain_transform(plain_transform(x, 0, 3, 3), 2, 5, 5);
  expect_op(named_op("FFTND"), x, ints({5, 3}), ints({-1, 0}), spectrum);
  expect_op(named_op("IFFTND"), plain_transform(x, 1), ints({2}), ints({1}), x);
  expect_error<InvalidArgument>(named_op("FFTND"), x, ints({3, 3}), ints({2, -1}), "twice");
  expect_error<InvalidArgument>(named_op("FFTND"), x, ints({3}), ints({3}), "out of range");
  expect_error<InvalidArgument>(named_op("FFTND"), x, ints({3}), ints({0, 1}), "one size for each axis");
}

TEST(RfftNd, HalvesTheLastAxisThatIsNamed) {
  const Tensor x = random_tensor<double>({4, 2, 3});
  const Tensor spectrum = plain_transform(plain_transform(x, 0, 4, 3), 2);
  expect_op(named_op("RFFTND", {{"Tcomplex", DType::complex128}}), x, ints({3, 4}), ints({2, 0}), spectrum);
  expect_op(named_op("IRFFTND", {{"Treal", DType::float64}}), spectrum, ints({3, 4}), ints({2, 0}), x);
}

TEST(Rfft, ChecksItsLengthAndTypes) {
  expect_op(named_op("RFFT"), zeros<float>({2, 0}), ints({0}), zeros<std::complex<float>>({2, 0}));
  expect_error<InvalidArgument>(named_op("RFFT"), zeros<float>({3}), ints({4}), "Pad it");
  expect_error<InvalidArgument>(named_op("RFFT"), zeros<float>({3}), ints({-1}), "negative");
  expect_error<InvalidArgument>(named_op("RFFT"), zeros<double>({3}), ints({3}), "same precision");
}

TEST(Rfft, AnEmptySignalHasAnEmptyGradient) {
  const auto x = constant<float>(zeros<float>({2, 0}));
  Tape tape;
  tape.watch(x);
  const AnyOperand spectrum = apply_op("RFFT", {x, constant({4})}).outputs[0];
  expect_near(std::get<0>(tape.gradient(spectrum, x)), zeros<float>({2, 0}));
}

}  // namespace
}  // namespace runnel
