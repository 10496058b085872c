// Warping images by homographies, which map each pixel of the result to a point of the source.

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/row_copier.h"
#include "runnel/ops/image/resampling.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {
namespace {

/// A 3 by 3 matrix, row by row, without its last element, which is 1.
constexpr int64_t transform_size = 8;

/// What lies beyond the edge of an image.
enum class Border : uint8_t { constant, reflect, wrap, nearest };

template <size_t Count>
size_t choice(const Attrs& attrs, std::string_view name, const std::array<std::string_view, Count>& choices) {
  const auto& value = attrs.get<std::string>(name);
  if (const auto found = std::ranges::find(choices, value); found != choices.end()) return found - choices.begin();
  std::string all;
  for (const std::string_view option : choices) all.append(all.empty() ? "" : ", ").append(option);
  throw InvalidArgument(R"({} is "{}". Use one of {})", name, value, all);
}

/// The coordinate inside an axis of `size` pixels that stands for one beyond them.
float brought_inside(float at, float size, Border border) {
  if (size <= 1) return 0;
  if (border == Border::reflect) {
    // The mirrors are half a pixel beyond the edges.
    at = std::fmod(at, 2 * size);
    if (at < 0) at = at < -size ? at + 2 * size : -at - 1;
    if (at >= size) at = 2 * size - at - 1;
  } else if (border == Border::wrap) {
    // As in TensorFlow, the laps are counted in steps of one pixel less than they move the coordinate by.
    at -= size * (std::trunc(at / (size - 1)) - (at < 0 ? 1.0F : 0.0F));
  }
  return std::clamp(at, 0.0F, size - 1);
}

struct Point {
  float x;
  float y;
};

/// Finds the point of the source for each pixel of one row of the result.
class RowSources {
 public:
  RowSources(const KernelContext& c, Border border)
      : transforms_(c.input(1).values<float>()),
        height_(real(c.input(0).shape()[1])),
        width_(real(c.input(0).shape()[2])),
        border_(border),
        points_(c.output_shape(0)[2]) {}

  /// A point that is not finite, or is far outside, comes as one that is just too far out to touch any pixel.
  std::span<const Point> operator()(int64_t image, int64_t row) {
    const float* const t = &transforms_[transforms_.size() == transform_size ? 0 : image * transform_size];
    const float y = real(row);
    for (size_t column = 0; column < points_.size(); ++column) {
      const float x = real(static_cast<int64_t>(column));
      const float depth = t[6] * x + t[7] * y + 1;
      points_[column] = depth == 0 ? Point{far_out, far_out}
                                   : Point{placed((t[0] * x + t[1] * y + t[2]) / depth, width_),
                                           placed((t[3] * x + t[4] * y + t[5]) / depth, height_)};
    }
    return points_;
  }

 private:
  static constexpr float far_out = -2;

  float placed(float at, float size) const {
    if (at >= 0 && at <= size - 1) return at;
    if (border_ != Border::constant) at = brought_inside(at, size, border_);
    return at > far_out && at < size ? at : far_out;
  }

  std::span<const float> transforms_;
  float height_;
  float width_;
  Border border_;
  std::vector<Point> points_;
};

/// Calls `body(image, first_pixel, points)` for each row of the output, where `first_pixel` counts all its pixels.
void for_each_row(const KernelContext& c, Border border,
                  FunctionRef<void(int64_t, int64_t, std::span<const Point>)> body) {
  const Shape& shape = c.output_shape(0);
  c.pool().for_ranges(shape[0] * shape[1], shape[2] * (20 + shape[3]), [&](int64_t first, int64_t last) {
    RowSources sources(c, border);
    for (int64_t row = first; row < last; ++row) {
      body(row / shape[1], row * shape[2], sources(row / shape[1], row % shape[1]));
    }
  });
}

/// Numbers the pixels of one image.
struct PixelGrid {
  explicit PixelGrid(const Shape& images) : height(images[1]), width(images[2]) {}

  bool contains(int64_t y, int64_t x) const { return y >= 0 && y < height && x >= 0 && x < width; }
  int64_t number(int64_t image, int64_t y, int64_t x) const { return (image * height + y) * width + x; }

  int64_t height;
  int64_t width;
};

// Without SSE4, `std::round` is a call.
int64_t round_half_away(float x) { return static_cast<int64_t>(x + std::copysign(0.5, x)); }

void warp_nearest(KernelContext& c, Border border, const Tensor& outside) {
  const PixelGrid grid(c.input(0).shape());
  const RowCopier copy_pixel(c.input(0), c.output(0), outside.size());
  const RowCopier fill_pixel(outside, c.output(0), outside.size());
  for_each_row(c, border, [&](int64_t image, int64_t pixel, std::span<const Point> points) {
    for (const Point point : points) {
      const int64_t y = round_half_away(point.y);
      const int64_t x = round_half_away(point.x);
      if (grid.contains(y, x)) {
        copy_pixel(grid.number(image, y, x), pixel++);
      } else {
        fill_pixel(0, pixel++);
      }
    }
  });
}

/// Blends the pixels above left, above right, below left and below right of a point that is `right` and `down` of the
/// first. The order of the sums is TensorFlow's, since results that are cut to integers show the last bit.
template <class Lanes>
Lanes blend_corners(const std::array<const float*, 4>& corners, int64_t channel, float right, float down) {
  const auto across = [&](int first) {
    return (1 - right) * load<Lanes>(corners[first] + channel) + right * load<Lanes>(corners[first + 1] + channel);
  };
  return (1 - down) * across(0) + down * across(2);
}

/// `outside` is a pixel of floats with three more after it.
void blend_row(const Tensor& images, int64_t image, std::span<const Point> points, const float* outside,
               float* result) {
  const PixelGrid grid(images.shape());
  const int64_t channels = images.shape()[3];
  const float* const pixels = images.values<float>().data();
  const int64_t size = images.size();
  const float* const end = result + std::ssize(points) * channels;
  for (const Point point : points) {
    const int64_t y = round_down(point.y);
    const int64_t x = round_down(point.x);
    const auto at = [&](int64_t row, int64_t column) {
      return grid.contains(row, column) ? pixels + grid.number(image, row, column) * channels : outside;
    };
    const std::array corners{at(y, x), at(y, x + 1), at(y + 1, x), at(y + 1, x + 1)};
    const float right = point.x - real(x);
    const float down = point.y - real(y);
    if ((grid.number(image, y + 1, x + 1) + 1) * channels + 3 <= size) {
      for (int64_t i = 0; i < channels; i += 4)
        store_channels(blend_corners<Four>(corners, i, right, down), result + i, end);
    } else {
      for (int64_t i = 0; i < channels; ++i) result[i] = blend_corners<float>(corners, i, right, down);
    }
    result += channels;
  }
}

void warp_bilinear(KernelContext& c, Border border, const Tensor& outside) {
  const Shape& shape = c.output_shape(0);
  const Tensor images = as_floats(c.input(0), c.pool());
  const std::vector<float> outside_pixel(shape[3] + 3, as_floats(outside, c.pool()).values<float>()[0]);
  const bool gives_floats = c.output_dtype(0) == DType::float32;
  Tensor result = gives_floats ? c.output(0) : Tensor(DType::float32, shape);
  for_each_row(c, border, [&](int64_t image, int64_t pixel, std::span<const Point> points) {
    blend_row(images, image, points, outside_pixel.data(), &result.values<float>()[pixel * shape[3]]);
  });
  if (!gives_floats) c.set_output(0, converted(result, c.output_dtype(0), shape, c.pool()));
}

void warp_rule(ShapeContext& c) {
  const Shape images = c.with_rank(0, 4, "images");
  const Shape transforms = c.with_rank(1, 2, "transforms");
  if (!transforms.compatible_with({transforms[0] == 1 ? 1 : images[0], transform_size})) {
    throw InvalidArgument("transforms {} must be one row of 8 numbers, or one for each of the images {}", transforms,
                          images);
  }
  if (c.input_count() > 3) c.with_rank(3, 0, "fill_value");
  const Shape size = spelled_size(c, 2);
  if (size.size() == 0) throw InvalidArgument("output_shape {} must be positive", size);
  c.set_output(0, {images[0], size[0], size[1], images[3]});
}

Kernel warp_kernel(const Attrs& attrs) {
  const bool blends = choice<2>(attrs, "interpolation", {"NEAREST", "BILINEAR"}) == 1;
  const auto border = static_cast<Border>(choice<4>(attrs, "fill_mode", {"CONSTANT", "REFLECT", "WRAP", "NEAREST"}));
  return [blends, border](KernelContext& c) {
    if (c.output_shape(0).size() == 0) return void(c.output(0));
    const Tensor fill_value = c.input_count() > 3 ? c.input(3) : scalar(0.0F);
    const Tensor outside = converted(fill_value, c.output_dtype(0), {c.output_shape(0)[3]}, c.pool());
    (blends ? warp_bilinear : warp_nearest)(c, border, outside);
  };
}

// As in TensorFlow, this warps the gradient back by the inverse. That is the derivative for a translation over a
// constant border, and otherwise only close to it. None flows to the transforms.
void warp_gradient(GradientContext& g) {
  if (!floats.contains(g.input(0).dtype())) return;
  const AnyOperand& transforms = g.input(1);
  const AnyOperand matrices = concat({transforms, ones_like(transforms[{Slice{}, Slice{.stop = 1}}])}, 1);
  const AnyOperand inverses = reshape(linalg::matrix_inverse(reshape(matrices, {-1, 3, 3})), {-1, 9});
  const AnyOperand back =
      inverses[{Slice{}, Slice{.stop = transform_size}}] / inverses[{Slice{}, Slice{transform_size}}];
  g.set(0, apply_op("ImageProjectiveTransformV2", {g.upstream(), back, shape(g.input(0))[Slice{1, 3}]}, g.attrs())
               .outputs[0]);
}

}  // namespace

OpTable warp_ops() {
  OpTable table;
  for (const std::string_view name : {"ImageProjectiveTransformV2", "ImageProjectiveTransformV3"}) {
    table.push_back({.name = name, .shape = warp_rule, .kernel = warp_kernel, .gradient = warp_gradient});
  }
  return table;
}

}  // namespace runnel
