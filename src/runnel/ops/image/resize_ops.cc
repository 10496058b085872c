// Resizing images one axis at a time. Each method says which rows, or columns, make one of the result, and with what
// weights.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "runnel/base/memory.h"
#include "runnel/compute/resampling.h"
#include "runnel/compute/weighted_rows.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/scatter.h"
#include "runnel/ops/image/resampling.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {
namespace {

/// A filter's weight at a distance from its centre, which is zero beyond `radius`.
struct Filter {
  std::string_view name;
  float radius;
  float (*weight)(float distance);
};

template <int Radius>
float lanczos(float x) {
  constexpr float pi = std::numbers::pi_v<float>;
  if (x > Radius) return 0;
  return x <= 1e-3F ? 1 : Radius * std::sin(pi * x) * std::sin(pi * x / Radius) / (pi * pi * x * x);
}

/// Mitchell and Netravali's cubics, with their two parameters in twelfths.
template <int B, int C>
float cubic(float x) {
  constexpr float b = B / 12.0F;
  constexpr float c = C / 12.0F;
  if (x < 1) return (((12 - 9 * b - 6 * c) * x + (12 * b + 6 * c - 18)) * x * x + (6 - 2 * b)) / 6;
  return x < 2 ? ((((-b - 6 * c) * x + (6 * b + 30 * c)) * x - (12 * b + 48 * c)) * x + (8 * b + 24 * c)) / 6 : 0;
}

constexpr std::array<Filter, 8> filters{{
    {"lanczos1", 1, lanczos<1>},
    {"lanczos3", 3, lanczos<3>},
    {"lanczos5", 5, lanczos<5>},
    {"gaussian", 1.5F, [](float x) { return x < 1.5F ? std::exp(-2 * x * x) : 0.0F; }},
    {"box", 1, [](float x) { return x == 0.5F ? 0.5F : static_cast<float>(x < 0.5F); }},
    {"triangle", 1, [](float x) { return std::max(1 - x, 0.0F); }},
    {"keyscubic", 2, cubic<0, 6>},
    {"mitchellcubic", 2, cubic<4, 4>},
}};

/// For each row or column of a result, the neighbouring ones of the source that it is a weighted sum of.
struct Span {
  int64_t first = 0;
  SmallVector<float, 8> weights;
};
using Spans = std::vector<Span>;

/// Makes the weights add up to one, unless they add up to next to nothing.
void normalize(Span& span) {
  const float total = std::accumulate(span.weights.begin(), span.weights.end(), 0.0F);
  if (std::abs(total) < 1000 * std::numeric_limits<float>::min()) span.weights.clear();
  for (float& weight : span.weights) weight *= 1 / total;
}

class Resampling {
 public:
  explicit Resampling(const Attrs& attrs) : antialias_(attrs.get<bool>("antialias")) {
    std::string name = attrs.get<std::string>("kernel_type");
    for (char& letter : name) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    filter_ = std::ranges::find(filters, name, &Filter::name);
    if (filter_ == filters.end()) {
      throw InvalidArgument(
          R"(kernel_type "{}" is not lanczos1, lanczos3, lanczos5, gaussian, box, triangle, keyscubic or mitchellcubic)",
          name);
    }
  }

  Spans spans(int64_t from, int64_t to, float scale, float translation) const {
    const float inverse = 1 / scale;
    if (!(inverse > 0) || std::isinf(inverse)) throw InvalidArgument("the scale {} must be positive and finite", scale);
    const float stretch = antialias_ ? std::max(inverse, 1.0F) : 1;
    const auto clamped = [&](float index) {
      return std::min(static_cast<int64_t>(std::clamp(index, 0.0F, real(from))), from - 1);
    };
    Spans all(to);
    for (int64_t i = 0; i < to; ++i) {
      const float center = (real(i) + 0.5F) * inverse - inverse * translation;
      if (!(center >= 0) || center > real(from)) continue;
      Span& span = all[i];
      span.first = clamped(std::ceil(center - filter_->radius * stretch - 0.5F));
      const int64_t last = clamped(std::floor(center + filter_->radius * stretch - 0.5F));
      for (int64_t source = span.first; source <= last; ++source) {
        span.weights.push_back(filter_->weight(std::abs((real(source) + 0.5F - center) * (1 / stretch))));
      }
      normalize(span);
    }
    return all;
  }

 private:
  const Filter* filter_;
  bool antialias_;
};

Spans transposed(const Spans& spans, int64_t sources) {
  Spans all(sources);
  for (int64_t i = 0; i < std::ssize(spans); ++i) {
    for (size_t j = 0; j < spans[i].weights.size(); ++j) {
      Span& span = all[spans[i].first + j];
      if (span.weights.empty()) span.first = i;
      span.weights.resize(i - span.first);
      span.weights.push_back(spans[i].weights[j]);
    }
  }
  return all;
}

RowResampler resampler_of(const Spans& columns, int64_t channels) {
  std::vector<PixelSpan> pixels(columns.size());
  std::ranges::transform(columns, pixels.begin(), [](const Span& span) {
    return PixelSpan{span.first, std::ssize(span.weights), span.weights.data()};
  });
  return {pixels, channels, RowResampler::Method::weighted_sum};
}

/// The parts of a row of `width` elements that `columns` read, in whole vectors. Only a thumbnail has more than one.
std::vector<Range> parts_read(const Spans& columns, int64_t channels, int64_t width) {
  constexpr int64_t vector = 16;
  constexpr int64_t least_gap = 2 * vector;
  std::vector<Range> parts;
  for (const Span& span : columns) {
    if (span.weights.empty()) continue;
    const int64_t begin = span.first * channels;
    if (parts.empty() || begin >= parts.back().end + least_gap) parts.push_back({begin, begin});
    Range& part = parts.back();
    part.begin = std::min(part.begin, begin);
    const int64_t end = std::max(part.end, begin + std::ssize(span.weights) * channels);
    part.end = std::min(part.begin + round_up(end - part.begin, vector), width);
  }
  return parts;
}

template <class T>
void resample(const Tensor& images, const Spans& rows, const Spans& columns, Tensor& output, ThreadPool& pool) {
  const Shape& shape = images.shape();
  const int64_t width = shape[2] * shape[3];
  const int64_t height = std::ssize(rows);
  const int64_t result_width = std::ssize(columns) * shape[3];
  const RowResampler resample_line = resampler_of(columns, shape[3]);
  const std::vector<Range> parts = parts_read(columns, shape[3], width);
  int64_t cycles = result_width;
  for (const Range part : parts) cycles += part.size();
  pool.for_ranges(shape[0] * height, cycles, [&](int64_t first, int64_t last) {
    std::vector<float> line(width + RowResampler::slack);
    for (int64_t row = first; row < last; ++row) {
      const Span& span = rows[row % height];
      const T* source = images.values<T>().data() + (row / height * shape[1] + span.first) * width;
      sum_weighted_rows(source, span.weights, parts, std::span(line).first(width));
      resample_line(line.data(), output.values<float>().data() + row * result_width);
    }
  });
}

enum class Pass : uint8_t { forward, gradient };

/// Gives the output, which is input 0 resized or else the gradient of that resizing. `spans(axis, from, to)` describes
/// the resizing either way.
void apply_spans(KernelContext& c, Pass pass, FunctionRef<Spans(int, int64_t, int64_t)> spans) {
  const Tensor& input = c.input(0);
  const Shape& shape = c.output_shape(0);
  const bool gives_floats = c.output_dtype(0) == DType::float32;
  Tensor result = gives_floats ? c.output(0) : Tensor(DType::float32, shape);
  const auto along = [&](int axis) {
    if (pass == Pass::forward) return spans(axis, input.shape()[axis], shape[axis]);
    return transposed(spans(axis, shape[axis], input.shape()[axis]), shape[axis]);
  };
  if (result.size() > 0 && input.dtype() == DType::uint8) {
    resample<uint8_t>(input, along(1), along(2), result, c.pool());
  } else if (result.size() > 0) {
    resample<float>(as_floats(input, c.pool()), along(1), along(2), result, c.pool());
  }
  if (!gives_floats) c.set_output(0, converted(result, c.output_dtype(0), shape, c.pool()));
}

template <Pass ThePass>
Kernel scale_kernel(const Attrs& attrs) {
  return [resampling = Resampling(attrs)](KernelContext& c) {
    const auto scale = c.input(2).values<float>();
    const auto translation = c.input(3).values<float>();
    if (scale.size() != 2 || translation.size() != 2) {
      throw InvalidArgument("scale {} and translation {} must each hold two numbers", c.input(2), c.input(3));
    }
    apply_spans(c, ThePass, [&](int axis, int64_t from, int64_t to) {
      return resampling.spans(from, to, scale[axis - 1], translation[axis - 1]);
    });
  };
}

/// Adds to the weight of a pixel, or of the nearest one that an axis of `size` has. Pixels must come in order.
void add_weight(Span& span, int64_t pixel, int64_t size, float weight) {
  pixel = std::clamp<int64_t>(pixel, 0, size - 1);
  if (span.weights.empty()) span.first = pixel;
  while (std::ssize(span.weights) <= pixel - span.first) span.weights.push_back(0);
  span.weights.back() += weight;
}

Span bilinear_span(const PixelAlignment& alignment, int64_t index, int64_t from, int64_t to) {
  const float position = alignment.position(index, from, to);
  const float share = position - std::floor(position);
  Span span;
  add_weight(span, static_cast<int64_t>(std::floor(position)), from, 1 - share);
  add_weight(span, static_cast<int64_t>(std::ceil(position)), from, share);
  return span;
}

/// With half-pixel centres, Keys's cubic over the pixels that exist. Without, a sharper one that repeats the edge.
Span bicubic_span(const PixelAlignment& alignment, int64_t index, int64_t from, int64_t to) {
  // TensorFlow looks the weights up in a table with this many steps to a pixel, which moves them by up to 0.1%.
  constexpr float steps = 1024;
  const float position = alignment.position(index, from, to);
  const auto before = round_down(position);
  const float fraction = std::rint((position - real(before)) * steps) / steps;
  Span span;
  for (int64_t pixel = before - 1; pixel <= before + 2; ++pixel) {
    const float distance = std::abs(real(pixel - before) - fraction);
    if (!alignment.centers) {
      add_weight(span, pixel, from, cubic<0, 9>(distance));
    } else if (pixel >= 0 && pixel < from) {
      add_weight(span, pixel, from, cubic<0, 6>(distance));
    }
  }
  normalize(span);
  return span;
}

/// Each pixel counts by how much of it the new one covers.
Span area_span(const PixelAlignment& alignment, int64_t index, int64_t from, int64_t to) {
  const float step = alignment.step(from, to);
  const float begin = real(index) * step;
  const float end = real(index + 1) * step;
  Span span;
  auto pixel = static_cast<int64_t>(begin);
  if (end <= real(pixel + 1)) {
    add_weight(span, pixel, from, 1);
    return span;
  }
  for (; real(pixel) < end; ++pixel) {
    add_weight(span, pixel, from, (std::min(end, real(pixel + 1)) - std::max(begin, real(pixel))) / step);
  }
  return span;
}

template <Span (*SpanAt)(const PixelAlignment&, int64_t, int64_t, int64_t), Pass ThePass>
Kernel aligned_kernel(const Attrs& attrs) {
  return [alignment = PixelAlignment(attrs)](KernelContext& c) {
    apply_spans(c, ThePass, [&](int /*axis*/, int64_t from, int64_t to) {
      Spans all(to);
      for (int64_t i = 0; i < to; ++i) all[i] = SpanAt(alignment, i, from, to);
      return all;
    });
  };
}

/// The row, or column, of the source that each one of the result copies.
std::vector<int64_t> nearest_pixels(const PixelAlignment& alignment, int64_t from, int64_t to) {
  std::vector<int64_t> pixels(to);
  for (int64_t i = 0; i < to; ++i) {
    const float position = (real(i) + alignment.shift()) * alignment.step(from, to);
    pixels[i] = std::min(static_cast<int64_t>(alignment.corners ? std::round(position) : position), from - 1);
  }
  return pixels;
}

Kernel nearest_kernel(const Attrs& attrs) {
  return [alignment = PixelAlignment(attrs)](KernelContext& c) {
    const Tensor& images = c.input(0);
    const Tensor& output = c.output(0);
    if (output.size() == 0) return;
    const Shape& from = images.shape();
    const Shape& to = output.shape();
    const std::vector<int64_t> rows = nearest_pixels(alignment, from[1], to[1]);
    const std::vector<int64_t> columns = nearest_pixels(alignment, from[2], to[2]);
    const Shape source_row = from.slice(2, 4);
    const int64_t row_size = to[2] * to[3];
    c.pool().for_ranges(to[0] * to[1], row_size, [&](int64_t first, int64_t last) {
      const void* previous = nullptr;
      for (int64_t row = first; row < last; ++row) {
        const int64_t y = row % to[1];
        Tensor target = output.view(row * row_size, {row_size});
        if (row > first && y > 0 && rows[y] == rows[y - 1]) {
          copy_elements(output.dtype(), previous, target.data(), row_size);
        } else {
          const Tensor source = images.view((row / to[1] * from[1] + rows[y]) * source_row.size(), source_row);
          gather_rows(source, AroundAxis(source_row, 0), columns, target, ThreadPool::serial());
        }
        previous = target.data();
      }
    });
  };
}

Kernel nearest_grad_kernel(const Attrs& attrs) {
  return [alignment = PixelAlignment(attrs)](KernelContext& c) {
    const Shape& resized = c.input(0).shape();
    const Shape& original = c.output_shape(0);
    const Tensor& output = c.output(0);
    if (output.size() == 0) return;
    Tensor sources(DType::int64, {resized[1] * resized[2]});
    int64_t* next = sources.values<int64_t>().data();
    const std::vector<int64_t> columns = nearest_pixels(alignment, original[2], resized[2]);
    for (const int64_t row : nearest_pixels(alignment, original[1], resized[1])) {
      for (const int64_t column : columns) *next++ = row * original[2] + column;
    }
    c.pool().for_ranges(original[0], sources.size() * original[3], [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        Tensor sums = output.rows(i, i + 1).reshaped({original[1] * original[2], original[3]});
        const Tensor upstream = c.input(0).rows(i, i + 1).reshaped({sources.size(), original[3]});
        fill_with(sums, Tensor::zeros(sums.dtype(), {}), c.pool());
        Scatter::at_rows(Combine::add, sums.shape(), sources, upstream).apply(sums, c.pool());
      }
    });
  };
}

void nearest_gradient(GradientContext& g) {
  if (!floats.contains(g.input(0).dtype())) return;
  g.set(0, apply_op("ResizeNearestNeighborGrad", {g.upstream(), shape(g.input(0))[Slice{1, 3}]}, g.attrs()).outputs[0]);
}

// The gradient op gives only float and double, so the 16-bit floats go through float.
void bicubic_gradient(GradientContext& g) {
  const DType dtype = g.input(0).dtype();
  if (!floats.contains(dtype) || size_of(dtype) > 2) return resize_gradient_by("ResizeBicubicGrad")(g);
  Attrs attrs = g.attrs();
  attrs.erase("T");
  const AnyOperand wide = apply_op("ResizeBicubicGrad", {g.upstream(), cast<float>(g.input(0))}, attrs).outputs[0];
  g.set(0, cast<Any>(wide, {.dst_t = dtype}));
}

}  // namespace

OpTable resize_ops() {
  return {
      {.name = "ScaleAndTranslate",
       .shape = resize_rule,
       .kernel = scale_kernel<Pass::forward>,
       .gradient = resize_gradient_by("ScaleAndTranslateGrad")},
      {.name = "ScaleAndTranslateGrad", .shape = resize_grad_rule, .kernel = scale_kernel<Pass::gradient>},
      {.name = "ResizeBicubic",
       .shape = resize_rule,
       .kernel = aligned_kernel<bicubic_span, Pass::forward>,
       .gradient = bicubic_gradient},
      {.name = "ResizeBicubicGrad", .shape = resize_grad_rule, .kernel = aligned_kernel<bicubic_span, Pass::gradient>},
      {.name = "ResizeBilinearGrad",
       .shape = resize_grad_rule,
       .kernel = aligned_kernel<bilinear_span, Pass::gradient>},
      {.name = "ResizeArea", .shape = resize_rule, .kernel = aligned_kernel<area_span, Pass::forward>},
      {.name = "ResizeNearestNeighbor", .shape = resize_rule, .kernel = nearest_kernel, .gradient = nearest_gradient},
      {.name = "ResizeNearestNeighborGrad", .shape = resize_rule, .kernel = nearest_grad_kernel},
  };
}

}  // namespace runnel
