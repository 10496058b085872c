// Resizing and cropping images by blending the four pixels around each sample.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "runnel/graph/call.h"
#include "runnel/ops/image/resampling.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

/// A position between two rows or columns of an image, as offsets in elements.
struct Sample {
  int64_t lower = 0;
  int64_t upper = 0;
  float share = 0;  // Of `upper`.
  bool is_inside = true;
};

Sample sample_at(float position, int64_t size, int64_t stride) {
  const auto offset = [&](float index) {
    return std::clamp<int64_t>(static_cast<int64_t>(index), 0, size - 1) * stride;
  };
  return {offset(std::floor(position)), offset(std::ceil(position)), position - std::floor(position)};
}

/// Where each pixel of a result lies in its source image.
struct Grid {
  std::vector<Sample> rows;
  std::vector<Sample> columns;
  int64_t channels = 0;

  int64_t row_size() const { return std::ssize(columns) * channels; }
};

template <class Lanes>
Lanes blend(Lanes lower, Lanes upper, float share) {
  return lower + (upper - lower) * share;
}

constexpr int64_t lanes = sizeof(Four) / sizeof(float);

Four four_floats(const float* values) { return load<Four>(values); }

Four four_floats(const uint8_t* values) {
  using Bytes = uint8_t __attribute__((vector_size(16)));
  using Shorts = uint16_t __attribute__((vector_size(16)));
  using Integers = int32_t __attribute__((vector_size(16)));
  int32_t word = 0;
  std::memcpy(&word, values, sizeof(word));
  // GCC would widen them one at a time.
  const auto bytes = std::bit_cast<Bytes>(Integers{word});
  const auto shorts = std::bit_cast<Shorts>(
      __builtin_shufflevector(bytes, Bytes{}, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23));
  const auto integers = std::bit_cast<Integers>(__builtin_shufflevector(shorts, Shorts{}, 0, 8, 1, 9, 2, 10, 3, 11));
  return __builtin_convertvector(integers, Four);
}

/// Blends across and then down. It keeps the last two rows that it blended across, which the next row often needs too.
class Resampler {
 public:
  /// `images` are floats or bytes.
  Resampler(const Tensor& images, const Grid& grid, float outside = 0, bool is_nearest = false)
      : images_(images), grid_(grid), outside_(outside), is_nearest_(is_nearest) {
    for (Row& row : rows_) row.values.resize(grid.row_size() + lanes);
  }

  void write_row(int64_t image, const Sample& y, float* result) {
    const int64_t size = grid_.row_size();
    if (!y.is_inside) return void(std::fill_n(result, size, outside_));
    const int64_t start = image * (images_.size() / images_.shape()[0]);
    if (rows_[1].offset == start + y.lower) std::swap(rows_[0], rows_[1]);
    const float* const top = across(start + y.lower, rows_[0]);
    const float* const bottom = y.lower == y.upper ? top : across(start + y.upper, rows_[1]);
    const float share = y.share;
    int64_t i = 0;
    for (; i + lanes <= size && !is_nearest_; i += lanes) {
      const Four values = blend(load<Four>(top + i), load<Four>(bottom + i), share);
      std::memcpy(result + i, &values, sizeof(values));
    }
    for (; i < size; ++i) result[i] = is_nearest_ ? top[i] : blend(top[i], bottom[i], share);
    for (size_t x = 0; has_outside_ && x < grid_.columns.size(); ++x) {
      if (!grid_.columns[x].is_inside) std::fill_n(result + x * grid_.channels, grid_.channels, outside_);
    }
  }

 private:
  struct Row {
    int64_t offset = -1;
    std::vector<float> values;
  };

  const float* across(int64_t offset, Row& row) const {
    if (std::exchange(row.offset, offset) == offset) return row.values.data();
    dispatch<Types<float, uint8_t>>(
        images_.dtype(), [&]<class T>() { blend_across(images_.values<T>().subspan(offset), row.values.data()); });
    return row.values.data();
  }

  /// Channels go four at a time. What that writes past a pixel's end, the next pixel overwrites.
  template <class T>
  void blend_across(std::span<const T> rest, float* result) const {
    const int64_t channels = grid_.channels;
    const int64_t last_safe = is_nearest_ ? -1 : std::ssize(rest) - channels - lanes;
    for (const Sample x : grid_.columns) {
      const T* const left = rest.data() + x.lower;
      const T* const right = rest.data() + x.upper;
      if (x.upper <= last_safe) {
        for (int64_t i = 0; i < channels; i += lanes) {
          const Four values = blend(four_floats(left + i), four_floats(right + i), x.share);
          std::memcpy(result + i, &values, sizeof(values));
        }
      } else {
        for (int64_t i = 0; i < channels; ++i)
          result[i] = is_nearest_ ? left[i] : blend<float>(left[i], right[i], x.share);
      }
      result += channels;
    }
  }

  const Tensor& images_;
  const Grid& grid_;
  float outside_;
  bool is_nearest_;
  bool has_outside_ = !std::ranges::all_of(grid_.columns, &Sample::is_inside);
  std::array<Row, 2> rows_;
};

Tensor as_floats_or_bytes(const Tensor& images, ThreadPool& pool) {
  return images.dtype() == DType::uint8 ? images : as_floats(images, pool);
}

/// Calls `body(row, column, offset)` for each pixel of the result that lies inside the image.
void for_each_inside(const Grid& grid, FunctionRef<void(const Sample&, const Sample&, int64_t)> body) {
  int64_t offset = 0;
  for (const Sample& y : grid.rows) {
    for (const Sample& x : grid.columns) {
      if (y.is_inside && x.is_inside) body(y, x, offset);
      offset += grid.channels;
    }
  }
}

void add_image_gradient(const Grid& grid, const float* upstream, float* image) {
  for_each_inside(grid, [&](const Sample& y, const Sample& x, int64_t offset) {
    const auto add = [&](int64_t corner, float weight) {
      for (int64_t i = 0; i < grid.channels; ++i) image[corner + i] += weight * upstream[offset + i];
    };
    add(y.lower + x.lower, (1 - y.share) * (1 - x.share));
    add(y.lower + x.upper, (1 - y.share) * x.share);
    add(y.upper + x.lower, y.share * (1 - x.share));
    add(y.upper + x.upper, y.share * x.share);
  });
}

Grid resizing_grid(const PixelAlignment& alignment, const Shape& from, const Shape& to) {
  const auto samples = [&](int axis, int64_t stride) {
    std::vector<Sample> all(to[axis]);
    for (int64_t i = 0; i < to[axis]; ++i) {
      all[i] = sample_at(alignment.position(i, from[axis], to[axis]), from[axis], stride);
    }
    return all;
  };
  return {samples(1, from[2] * from[3]), samples(2, from[3]), from[3]};
}

Kernel bilinear_kernel(const Attrs& attrs) {
  return [alignment = PixelAlignment(attrs)](KernelContext& c) {
    if (c.input(0).shape() == c.output_shape(0)) return c.set_output(0, as_floats(c.input(0), c.pool()));
    const Tensor images = as_floats_or_bytes(c.input(0), c.pool());
    const std::span<float> result = c.output(0).values<float>();
    if (result.empty()) return;
    const Grid grid = resizing_grid(alignment, images.shape(), c.output_shape(0));
    const int64_t height = std::ssize(grid.rows);
    c.pool().for_ranges(images.shape()[0] * height, grid.row_size(), [&](int64_t first, int64_t last) {
      Resampler resampler(images, grid);
      for (int64_t row = first; row < last; ++row) {
        resampler.write_row(row / height, grid.rows[row % height], &result[row * grid.row_size()]);
      }
    });
  };
}

Kernel bilinear_grad_kernel(const Attrs& attrs) {
  return [alignment = PixelAlignment(attrs)](KernelContext& c) {
    const Tensor& upstream = c.input(0);
    Tensor sums = zeros<float>(c.output_shape(0));
    if (upstream.size() > 0) {
      const Grid grid = resizing_grid(alignment, sums.shape(), upstream.shape());
      c.pool().for_ranges(sums.shape()[0], 4 * upstream.size() / sums.shape()[0], [&](int64_t first, int64_t last) {
        for (int64_t i = first; i < last; ++i) add_image_gradient(grid, image_at(upstream, i), image_at(sums, i));
      });
    }
    c.set_output(0, converted(sums, c.output_dtype(0), sums.shape(), c.pool()));
  };
}

/// The number of boxes, which is `count` if that is known. The next input holds the number of each one's image.
int64_t count_boxes(const ShapeContext& c, int input, int64_t count = unknown) {
  const Shape boxes = c.with_rank(input, 2, "boxes");
  const Shape indices = merge(c.with_rank(input + 1, 1, "box_ind"), {count});
  if (!boxes.compatible_with({indices[0], 4}))
    throw InvalidArgument("boxes {} need four coordinates for each of the indices {}", boxes, indices);
  return std::max(boxes[0], indices[0]);
}

/// The boxes of a cropping op: top, left, bottom and right, as shares of an image.
class Crops {
 public:
  Crops(const KernelContext& c, int boxes_input, const Shape& images, const Shape& crops, bool is_nearest)
      : boxes_(c.input(boxes_input).values<float>()),
        indices_(c.input(boxes_input + 1).values<int32_t>()),
        images_(images),
        crops_(crops),
        is_nearest_(is_nearest) {
    for (const int32_t index : indices_) {
      if (index < 0 || index >= images[0])
        throw OutOfRange("box_ind holds {}, but there are {} images", index, images[0]);
    }
    if (!std::ranges::all_of(boxes_, [](float edge) { return std::isfinite(edge); })) {
      throw InvalidArgument("the boxes must be finite, but are {}", c.input(boxes_input));
    }
  }

  int64_t count() const { return crops_.size() == 0 ? 0 : crops_[0]; }
  int64_t image(int64_t box) const { return indices_[box]; }
  Grid grid(int64_t box) const {
    return {samples(box, 1, images_[2] * images_[3]), samples(box, 2, images_[3]), images_[3]};
  }

 private:
  std::vector<Sample> samples(int64_t box, int axis, int64_t stride) const {
    const float begin = boxes_[4 * box + axis - 1];
    const float end = boxes_[4 * box + axis + 1];
    const float limit = real(images_[axis] - 1);
    const int64_t count = crops_[axis];
    std::vector<Sample> all(count, {.is_inside = false});
    for (int64_t i = 0; i < count; ++i) {
      const float position =
          count > 1 ? begin * limit + real(i) * ((end - begin) * limit / real(count - 1)) : (begin + end) / 2 * limit;
      if (position >= 0 && position <= limit)
        all[i] = sample_at(is_nearest_ ? std::round(position) : position, images_[axis], stride);
    }
    return all;
  }

  std::span<const float> boxes_;
  std::span<const int32_t> indices_;
  Shape images_;
  Shape crops_;
  bool is_nearest_;
};

bool takes_nearest(const Attrs& attrs) { return attrs.get<std::string>("method") == "nearest"; }

Kernel crop_kernel(const Attrs& attrs) {
  return [is_nearest = takes_nearest(attrs), outside = attrs.get<float>("extrapolation_value")](KernelContext& c) {
    const Tensor images = as_floats_or_bytes(c.input(0), c.pool());
    Tensor& output = c.output(0);
    const Crops crops(c, 1, images.shape(), output.shape(), is_nearest);
    if (crops.count() == 0) return;
    c.pool().for_ranges(crops.count(), 4 * output.size() / crops.count(), [&](int64_t first, int64_t last) {
      for (int64_t box = first; box < last; ++box) {
        const Grid grid = crops.grid(box);
        Resampler resampler(images, grid, outside, is_nearest);
        float* result = image_at(output, box);
        for (const Sample& row : grid.rows) {
          resampler.write_row(crops.image(box), row, result);
          result += grid.row_size();
        }
      }
    });
  };
}

/// Checks the gradient of some crops against their images, and gives the number of boxes.
int64_t check_crop_gradient(const ShapeContext& c, int boxes_input, const Shape& images) {
  const Shape upstream = images_shape(c, 0);
  if (!images.compatible_with({unknown, unknown, unknown, upstream[3]}) || images[1] == 0 || images[2] == 0) {
    throw InvalidArgument("the images {} must have some pixels, and the channels of grads {}", images, upstream);
  }
  return count_boxes(c, boxes_input, upstream[0]);
}

void crop_grad_image_rule(ShapeContext& c) {
  const Shape images = merge(c.new_shape(3), Shape::of_rank(4));
  check_crop_gradient(c, 1, images);
  c.set_output(0, images);
}

Kernel crop_grad_image_kernel(const Attrs& attrs) {
  return [is_nearest = takes_nearest(attrs)](KernelContext& c) {
    Tensor sums = zeros<float>(c.output_shape(0));
    const Crops crops(c, 1, sums.shape(), c.input(0).shape(), is_nearest);
    for (int64_t box = 0; box < crops.count(); ++box) {
      add_image_gradient(crops.grid(box), image_at(c.input(0), box), image_at(sums, crops.image(box)));
    }
    c.set_output(0, converted(sums, c.output_dtype(0), sums.shape(), c.pool()));
  };
}

void crop_grad_boxes_kernel(KernelContext& c) {
  const Tensor images = as_floats(c.input(1), c.pool());
  const Shape& shape = c.input(0).shape();
  const Crops crops(c, 2, images.shape(), shape, false);
  const std::span<float> edges = c.output(0).values<float>();
  std::ranges::fill(edges, 0.0F);
  for (int64_t box = 0; box < crops.count(); ++box) {
    const float* const image = image_at(images, crops.image(box));
    const float* const upstream = image_at(c.input(0), box);
    // A sample moves with each edge of its box as far as it lies near that edge.
    const auto add = [&](int axis, int64_t index, float slope) {
      const float along = shape[axis] > 1 ? real(index) / real(shape[axis] - 1) : 0.5F;
      edges[4 * box + axis - 1] += slope * real(images.shape()[axis] - 1) * (1 - along);
      edges[4 * box + axis + 1] += slope * real(images.shape()[axis] - 1) * along;
    };
    for_each_inside(crops.grid(box), [&](const Sample& y, const Sample& x, int64_t offset) {
      for (int64_t i = 0; i < shape[3]; ++i) {
        const auto at = [&](int64_t row, int64_t column) { return image[row + column + i]; };
        const float down =
            blend(at(y.upper, x.lower) - at(y.lower, x.lower), at(y.upper, x.upper) - at(y.lower, x.upper), x.share);
        const float across =
            blend(at(y.lower, x.upper) - at(y.lower, x.lower), at(y.upper, x.upper) - at(y.upper, x.lower), y.share);
        add(1, offset / shape[3] / shape[2], down * upstream[offset + i]);
        add(2, offset / shape[3] % shape[2], across * upstream[offset + i]);
      }
    });
  }
}

void crop_gradient(GradientContext& g) {
  const AnyOperand& images = g.input(0);
  if (g.needs(0) && floats.contains(images.dtype())) {
    g.set(0, apply_op("CropAndResizeGradImage",
                      {g.upstream(), g.input(1), g.input(2), apply_op("Shape", {images}).outputs[0]},
                      {{"T", images.dtype()}, {"method", g.attr<std::string>("method")}})
                 .outputs[0]);
  }
  if (g.needs(1))
    g.set(1, apply_op("CropAndResizeGradBoxes", {g.upstream(), images, g.input(1), g.input(2)}).outputs[0]);
}

}  // namespace

OpTable bilinear_ops() {
  return {
      {.name = "ResizeBilinear",
       .shape = resize_rule,
       .kernel = bilinear_kernel,
       .gradient = resize_gradient_by("ResizeBilinearGrad")},
      {.name = "ResizeBilinearGrad", .shape = resize_grad_rule, .kernel = bilinear_grad_kernel},
      {.name = "CropAndResize",
       .shape = [](ShapeContext& c) { c.set_output(0, resized_shape(c, count_boxes(c, 1), 3)); },
       .kernel = crop_kernel,
       .gradient = crop_gradient},
      {.name = "CropAndResizeGradImage", .shape = crop_grad_image_rule, .kernel = crop_grad_image_kernel},
      {.name = "CropAndResizeGradBoxes",
       .shape = [](ShapeContext& c) { c.set_output(0, {check_crop_gradient(c, 2, c.shape(1)), 4}); },
       .kernel = plain_kernel(crop_grad_boxes_kernel)},
  };
}

}  // namespace runnel
