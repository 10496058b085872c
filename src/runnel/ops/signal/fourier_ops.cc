// Fourier transforms over the last axes of a tensor, or over any.

#include <numeric>

#include "runnel/compute/fft/fft.h"
#include "runnel/compute/step.h"
#include "runnel/compute/strided_copy.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/op_spec.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"

namespace runnel {
namespace {

enum class Transform : uint8_t { forward, inverse, from_real, to_real };

constexpr int chosen_axes = 0;

struct Version {
  std::string_view name;
  Transform transform;
  int rank;                   // How many of the last axes it transforms, or `chosen_axes`.
  std::string_view opposite;  // The op that its gradient is made of, if it has one.

  bool is_real() const { return transform == Transform::from_real || transform == Transform::to_real; }
};

/// The frequencies that are kept of a real signal.
int64_t half_spectrum(int64_t length) { return length <= 0 ? length : length / 2 + 1; }

Dims last_axes(int count, int rank) {
  Dims axes(count);
  std::iota(axes.begin(), axes.end(), rank - count);
  return axes;
}

Dims distinct_axes(const Dims& given, int rank) {
  if (given.empty()) throw InvalidArgument("axes must name at least one axis");
  Dims axes;
  for (const int64_t axis : given) {
    axes.push_back(normalize_axis(axis, rank));
    if (std::ranges::count(axes, axes.back()) > 1)
      throw InvalidArgument("axes {} name axis {} twice", given, axes.back());
  }
  return axes;
}

void check_precision(const ShapeContext& c) {
  const auto is_single = [](DType dtype) { return dtype == DType::float32 || dtype == DType::complex64; };
  if (is_single(c.dtype(0)) != is_single(c.output_dtype(0))) {
    throw InvalidArgument("cannot transform {} to {}: Treal and Tcomplex must have the same precision", c.dtype(0),
                          c.output_dtype(0));
  }
}

/// One for each of `count` axes, each perhaps unknown.
Dims checked_lengths(const ShapeContext& c, int64_t count) {
  if (!c.shape(1).compatible_with({count})) {
    throw InvalidArgument("fft_length must have shape [{}], one size for each axis, but has {}", count, c.shape(1));
  }
  const std::optional<Dims> lengths = c.indices(1);
  if (lengths && std::ranges::min(*lengths) < 0) throw InvalidArgument("fft_length {} must not be negative", *lengths);
  return lengths.value_or(Dims(count, unknown));
}

void fourier_rule(const Version& version, ShapeContext& c) {
  const Shape& input = c.with_min_rank(0, std::max(version.rank, 1), "the input");
  check_precision(c);
  if (c.input_count() == 1) return c.set_output(0, input);
  if (version.rank == chosen_axes) c.with_rank(2, 1, "axes");
  if (!input.has_rank()) return;
  if (version.rank == chosen_axes && !c.value(2)) return c.set_output(0, Shape::of_rank(input.rank()));

  const Dims axes =
      version.rank == chosen_axes ? distinct_axes(*c.indices(2), input.rank()) : last_axes(version.rank, input.rank());
  const Dims lengths = checked_lengths(c, std::ssize(axes));
  Dims sizes = input.dims();
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t halved = i + 1 == axes.size() ? half_spectrum(lengths[i]) : lengths[i];
    const int64_t needed = version.transform == Transform::to_real ? halved : lengths[i];
    if (version.rank != chosen_axes && sizes[axes[i]] > 0 && sizes[axes[i]] < needed) {
      throw InvalidArgument(
          "axis {} of the input {} must have at least {} elements for fft_length {}. Pad it with zeros", axes[i], input,
          needed, lengths);
    }
    sizes[axes[i]] = version.transform == Transform::from_real ? halved : lengths[i];
  }
  c.set_output(0, sizes);
}

/// Cuts each axis short or pads it with zeros.
Tensor resized(const Tensor& x, const Shape& shape, ThreadPool& pool) {
  if (x.shape() == shape) return x;
  Dims kept = shape.dims();
  for (int axis = 0; axis < x.rank(); ++axis) kept[axis] = std::min(kept[axis], x.shape()[axis]);
  Tensor result = shape == kept ? Tensor(x.dtype(), shape) : Tensor::zeros(x.dtype(), shape);
  StridedCopy(x.dtype(), kept, dense_layout(x.shape()), dense_layout(shape))(x.data(), result.data(), pool);
  return result;
}

/// Exchanges an axis with the last. `result` has the shape that this gives.
void swap_with_last(const Tensor& x, int axis, Tensor& result, ThreadPool& pool) {
  Dims strides = dense_strides(x.shape());
  std::swap(strides[axis], strides.back());
  run_primitive(Copy{x.dtype(), result.shape(), {.strides = strides}}, {x.data()}, {result.data()}, pool);
}

/// `from` may be `to`.
template <class T>
void transform_axes(const Tensor& from, Tensor& to, std::span<const int64_t> axes, FftDirection direction,
                    ThreadPool& pool) {
  const std::complex<T>* source = from.values<std::complex<T>>().data();
  std::complex<T>* const target = to.values<std::complex<T>>().data();
  for (const int64_t axis : axes) {
    const AroundAxis around(to.shape(), static_cast<int>(axis));
    complex_fft(std::exchange(source, target), target, {around.outer, around.length, around.inner}, direction, pool);
  }
}

/// Sets the output to a transform along `axis`, given `rows`, which does that along the last axis.
Tensor& transform_real_axis(KernelContext& c, const Tensor& x, int axis,
                            FunctionRef<void(const Tensor&, Tensor&)> rows) {
  Tensor& output = c.output(0);
  if (axis == x.rank() - 1) {
    rows(x, output);
    return output;
  }
  const auto turned_like = [&](const Tensor& array) {
    Dims sizes = array.shape().dims();
    std::swap(sizes[axis], sizes.back());
    return Tensor(array.dtype(), sizes);
  };
  Tensor lines = turned_like(x);
  Tensor results = turned_like(output);
  swap_with_last(x, axis, lines, c.pool());
  rows(lines, results);
  swap_with_last(results, axis, output, c.pool());
  return output;
}

template <class T>
void run_transform(Transform transform, KernelContext& c, const Dims& axes) {
  using Complex = std::complex<T>;
  const Shape& shape = c.output_shape(0);
  ThreadPool& pool = c.pool();
  if (transform == Transform::forward || transform == Transform::inverse) {
    const FftDirection direction = transform == Transform::forward ? FftDirection::forward : FftDirection::inverse;
    return transform_axes<T>(resized(c.input(0), shape, pool), c.output(0), axes, direction, pool);
  }
  const auto real_axis = static_cast<int>(axes.back());
  const std::span<const int64_t> other_axes(axes.begin(), axes.size() - 1);
  const int64_t length = c.input(1).as_indices().back();
  const int64_t rows = shape.size() / shape[real_axis];
  if (transform == Transform::from_real) {
    const Tensor signals = resized(c.input(0), with_size(shape, real_axis, length), pool);
    Tensor& spectra = transform_real_axis(c, signals, real_axis, [&](const Tensor& from, Tensor& to) {
      real_fft(from.values<T>().data(), to.values<Complex>().data(), rows, length, pool);
    });
    return transform_axes<T>(spectra, spectra, other_axes, FftDirection::forward, pool);
  }
  const Tensor given = resized(c.input(0), with_size(shape, real_axis, half_spectrum(length)), pool);
  Tensor spectra = other_axes.empty() ? given : Tensor(given.dtype(), given.shape());
  transform_axes<T>(given, spectra, other_axes, FftDirection::inverse, pool);
  transform_real_axis(c, spectra, real_axis, [&](const Tensor& from, Tensor& to) {
    inverse_real_fft(from.values<Complex>().data(), to.values<T>().data(), rows, length, pool);
  });
}

void fourier_kernel(const Version& version, KernelContext& c) {
  const DType dtype = c.output_dtype(0);
  if (c.input(0).size() == 0 || c.output_shape(0).size() == 0) {
    return c.set_output(0, Tensor::zeros(dtype, c.output_shape(0)));
  }
  const int rank = c.input(0).rank();
  const Dims axes =
      version.rank == chosen_axes ? distinct_axes(c.input(2).as_indices(), rank) : last_axes(version.rank, rank);
  if (dtype == DType::float32 || dtype == DType::complex64) return run_transform<float>(version.transform, c, axes);
  run_transform<double>(version.transform, c, axes);
}

/// How many frequencies of the whole spectrum each one of a half spectrum stands for: itself, and perhaps its mirror.
AnyOperand multiplicities(const AnyOperand& spectra, const AnyOperand& length) {
  const AnyOperand frequencies = math::range(0, shape(spectra)[-1], 1);
  return cast<Any>(math::select(frequencies == 0 || frequencies * 2 == length, 1, 2), {.dst_t = spectra.dtype()});
}

/// What `fft_length` cut off has no gradient. An empty axis is the only one that may be shorter than its length.
AnyOperand padded_like(const AnyOperand& gradient, const AnyOperand& input) {
  if (input.shape().is_known() && gradient.shape() == input.shape()) return gradient;
  const AnyOperand kept = math::minimum(shape(input), shape(gradient));
  const AnyOperand origin = zeros_like(kept);
  return pad(slice(gradient, origin, kept), pack({origin, AnyOperand(shape(input) - kept)}, {.axis = 1}));
}

/// The adjoint of a transform is the opposite one, apart from the division by the number of samples.
void fourier_gradient(const Version& version, GradientContext& g) {
  const AnyOperand& x = g.input(0);
  const AnyOperand& dy = g.upstream();
  const AnyOperand sizes = version.is_real() ? g.input(1) : shape(x)[Slice{-version.rank}];
  const AnyOperand samples = cast<Any>(math::reduce_prod(cast<double>(sizes)), {.dst_t = x.dtype()});
  const auto opposite = [&](const AnyOperand& operand) {
    if (!version.is_real()) return apply_op(version.opposite, {operand}).outputs[0];
    return apply_op(version.opposite, {operand, sizes}, g.attrs()).outputs[0];
  };
  switch (version.transform) {
    case Transform::forward:
      return g.set(0, opposite(dy) * samples);
    case Transform::inverse:
      return g.set(0, opposite(dy) / samples);
    case Transform::from_real:
      return g.set(0, padded_like(opposite(dy / multiplicities(dy, sizes[-1])) * samples, x));
    case Transform::to_real:
      const AnyOperand spectra = opposite(dy);
      return g.set(0, padded_like(spectra * (multiplicities(spectra, sizes[-1]) / samples), x));
  }
}

}  // namespace

OpTable fourier_ops() {
  using enum Transform;
  constexpr Version versions[] = {
      {"FFT", forward, 1, "IFFT"},         {"IFFT", inverse, 1, "FFT"},         {"FFT2D", forward, 2, "IFFT2D"},
      {"IFFT2D", inverse, 2, "FFT2D"},     {"FFT3D", forward, 3, "IFFT3D"},     {"IFFT3D", inverse, 3, "FFT3D"},
      {"FFTND", forward, chosen_axes},     {"IFFTND", inverse, chosen_axes},    {"BatchFFT", forward, 1},
      {"BatchIFFT", inverse, 1},           {"BatchFFT2D", forward, 2},          {"BatchIFFT2D", inverse, 2},
      {"BatchFFT3D", forward, 3},          {"BatchIFFT3D", inverse, 3},         {"RFFT", from_real, 1, "IRFFT"},
      {"IRFFT", to_real, 1, "RFFT"},       {"RFFT2D", from_real, 2, "IRFFT2D"}, {"IRFFT2D", to_real, 2, "RFFT2D"},
      {"RFFT3D", from_real, 3, "IRFFT3D"}, {"IRFFT3D", to_real, 3, "RFFT3D"},   {"RFFTND", from_real, chosen_axes},
      {"IRFFTND", to_real, chosen_axes},
  };
  OpTable table;
  for (const Version& version : versions) {
    const Kernel kernel = [version](KernelContext& c) { fourier_kernel(version, c); };
    table.push_back({.name = version.name,
                     .shape = [version](ShapeContext& c) { fourier_rule(version, c); },
                     .kernel = [kernel](const Attrs&) { return kernel; }});
    if (!version.opposite.empty())
      table.back().gradient = [version](GradientContext& g) { fourier_gradient(version, g); };
  }
  return table;
}

}  // namespace runnel
