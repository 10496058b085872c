// Resizing and cropping images by blending the four pixels around each sample.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <optional>

#include "runnel/base/memory.h"
#include "runnel/compute/map/loops.h"
#include "runnel/compute/product/partition.h"
#include "runnel/compute/resampling.h"
#include "runnel/compute/weighted_rows.h"
#include "runnel/graph/call.h"
#include "runnel/ops/array/row_copier.h"
#include "runnel/ops/image/resampling.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {
namespace {

Sample sample_at(float position, int64_t size, int64_t stride) {
  const auto offset = [&](int64_t index) { return std::clamp<int64_t>(index, 0, size - 1) * stride; };
  const int64_t lower = round_down(position);
  return {offset(lower), offset(position > real(lower) ? lower + 1 : lower), position - real(lower)};
}

/// Where each pixel of a result lies in its source image.
struct Grid {
  std::vector<Sample> rows;
  std::vector<Sample> columns;
  int64_t channels = 0;

  int64_t row_size() const { return std::ssize(columns) * channels; }
  /// The part of a source's row that the columns read.
  Range used_part() const {
    return {std::ranges::min(columns, {}, &Sample::lower).lower,
            std::ranges::max(columns, {}, &Sample::upper).upper + channels};
  }
};

float blend(float lower, float upper, float share) { return lower + (upper - lower) * share; }

/// Blends the part of a row that the columns of a grid read.
class ColumnBlender {
 public:
  ColumnBlender(const Grid& grid, bool is_nearest)
      : used_(grid.used_part()), resampler_(make_resampler(grid, used_.begin, is_nearest)) {}

  /// `images` are floats or bytes. `copy` is for a row that cannot be read where it lies.
  void operator()(const Tensor& images, int64_t offset, std::vector<float>& copy, float* result) const {
    constexpr std::array unchanged{1.0F};
    const int64_t first = offset + used_.begin;
    const bool has_floats = images.dtype() == DType::float32;
    if (has_floats && first + used_.size() + RowResampler::slack <= images.size()) {
      return resampler_(&images.values<float>()[first], result);
    }
    copy.resize(used_.size() + RowResampler::slack);
    if (has_floats) {
      std::copy_n(&images.values<float>()[first], used_.size(), copy.begin());
    } else {
      sum_weighted_rows(&images.values<uint8_t>()[first], unchanged, std::array{Range{0, used_.size()}},
                        std::span(copy).first(used_.size()));
    }
    resampler_(copy.data(), result);
  }

 private:
  static RowResampler make_resampler(const Grid& grid, int64_t start, bool is_nearest) {
    static constexpr float whole = 1;
    std::vector<PixelSpan> pixels(grid.columns.size());
    std::ranges::transform(grid.columns, pixels.begin(), [&](const Sample& x) {
      return PixelSpan{(x.lower - start) / grid.channels, x.upper > x.lower ? 2 : 1, is_nearest ? &whole : &x.share};
    });
    using enum RowResampler::Method;
    return {pixels, grid.channels, is_nearest ? weighted_sum : interpolation};
  }

  Range used_;
  RowResampler resampler_;
};

/// Blends pixels of a type that has no loop of its own, by gathering and converting those that a row needs.
class ConvertingBlender {
 public:
  ConvertingBlender(const Tensor& images, const Grid& grid)
      : grid_(grid),
        columns_(side_by_side(grid)),
        picked_(images.dtype(), {2 * (columns_.back().upper + grid.channels)}),
        values_(DType::float32, picked_.shape()),
        copy_(images, picked_, 1),
        convert_(map::find_cast(images.dtype(), DType::float32)) {}

  void operator()(int64_t start, const Sample& y, std::span<float> result) {
    const RowCopier copy = copy_;  // No store can change this one.
    const int64_t channels = grid_.channels;
    for (int64_t at = 0; const int64_t row : {start + y.lower, start + y.upper}) {
      for (const Sample& x : grid_.columns) {
        const int64_t count = x.upper - x.lower + channels;
        copy.several(row + x.lower, std::exchange(at, at + count), count);
      }
    }
    convert_(values_.data(), picked_.data(), nullptr, nullptr, values_.size(), 0);
    blend_pixels(values_.values<float>(), {0, values_.size() / 2, y.share}, columns_, result);
  }

 private:
  /// The columns, without the pixels between them.
  static std::vector<Sample> side_by_side(const Grid& grid) {
    std::vector<Sample> columns = grid.columns;
    for (int64_t at = 0; Sample & x : columns) {
      x = {at, at + x.upper - x.lower, x.share};
      at = x.upper + grid.channels;
    }
    return columns;
  }

  const Grid& grid_;
  std::vector<Sample> columns_;
  Tensor picked_;
  Tensor values_;
  RowCopier copy_;
  map::Loop convert_;
};

bool has_own_loops(DType dtype) { return dtype == DType::float32 || dtype == DType::uint8; }

/// Gives none where `rows` rows are made faster a pixel at a time: they are too few to repay a plan, or their pixels
/// lie so far apart that most of what it converts and loads would go unused.
std::optional<ColumnBlender> blender_for(const Grid& grid, DType dtype, int64_t rows, bool is_nearest) {
  constexpr int64_t lanes = sizeof(Four) / sizeof(float);
  constexpr int64_t few_vectors = 256;
  constexpr int64_t far_apart = 12;
  const int64_t vectors = std::ssize(grid.columns) * ceil_div(grid.channels, lanes);
  if (!has_own_loops(dtype)) return std::nullopt;
  // Blending an infinity with itself would give NaN.
  const bool suits_pixels = dtype == DType::uint8 || (grid.channels <= lanes && !is_nearest);
  if (suits_pixels && (rows * vectors <= few_vectors || grid.used_part().size() >= far_apart * vectors))
    return std::nullopt;
  return ColumnBlender(grid, is_nearest);
}

/// Blends across and then down. It keeps the last two rows that it blended across, which the next row often needs too.
class Resampler {
 public:
  Resampler(const Tensor& images, const Grid& grid, const std::optional<ColumnBlender>& blender, float outside = 0,
            bool is_nearest = false)
      : images_(images), grid_(grid), blender_(blender), outside_(outside), is_nearest_(is_nearest) {
    if (!has_own_loops(images.dtype())) converter_.emplace(images, grid);
    if (!blender) return;
    values_ = Tensor(DType::float32, {2, grid.row_size()});
    rows_ = {Row{image_at(values_, 0)}, Row{image_at(values_, 1)}};
  }

  void write_row(int64_t image, const Sample& y, float* result) {
    const std::span<float> row(result, grid_.row_size());
    if (!y.is_inside) return fill_outside(result, grid_.row_size());
    const int64_t start = image * image_size_;
    if (converter_) {
      (*converter_)(start, y, row);
    } else if (!blender_ && images_.dtype() == DType::uint8) {
      blend_pixels(images_.values<uint8_t>().subspan(start), y, grid_.columns, row);
    } else if (!blender_) {
      blend_pixels(images_.values<float>().subspan(start), y, grid_.columns, row);
    } else if (is_nearest_) {
      (*blender_)(images_, start + y.lower, copy_, result);
    } else {
      if (rows_[1].offset == start + y.lower) std::swap(rows_[0], rows_[1]);
      const float* const top = across(start + y.lower, rows_[0]);
      interpolate_rows(top, y.lower == y.upper ? top : across(start + y.upper, rows_[1]), y.share, row);
    }
    for (size_t x = 0; has_outside_ && x < grid_.columns.size(); ++x) {
      if (!grid_.columns[x].is_inside) fill_outside(result + x * grid_.channels, grid_.channels);
    }
  }

 private:
  struct Row {
    float* values = nullptr;
    int64_t offset = -1;
  };

  void fill_outside(float* values, int64_t count) const { copy_loop_(values, &outside_, nullptr, nullptr, count, 1); }

  const float* across(int64_t offset, Row& row) {
    if (std::exchange(row.offset, offset) != offset) (*blender_)(images_, offset, copy_, row.values);
    return row.values;
  }

  const Tensor& images_;
  const Grid& grid_;
  const std::optional<ColumnBlender>& blender_;
  std::optional<ConvertingBlender> converter_;
  float outside_;
  bool is_nearest_;
  map::Loop copy_loop_ = map::find_copy(sizeof(float));
  int64_t image_size_ = images_.size() / images_.shape()[0];
  bool has_outside_ = !std::ranges::all_of(grid_.columns, &Sample::is_inside);
  Tensor values_;
  std::array<Row, 2> rows_;
  std::vector<float> copy_;
};

/// Input 0, converted as a whole if it has no loops of its own and the output reads much of it.
Tensor images_to_read(KernelContext& c, bool is_nearest) {
  constexpr int64_t sparse_ratio = 16;
  const Tensor& images = c.input(0);
  const bool is_sparse = !is_nearest && c.output_shape(0).size() < images.size() / sparse_ratio;
  return has_own_loops(images.dtype()) || is_sparse ? images : as_floats(images, c.pool());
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

void add_scaled(const float* values, float weight, int64_t count, float* sums) {
  constexpr int64_t lanes = sizeof(Four) / sizeof(float);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    const Four sum = load<Four>(sums + i) + weight * load<Four>(values + i);
    std::memcpy(sums + i, &sum, sizeof(sum));
  }
  for (; i < count; ++i) sums[i] += weight * values[i];
}

/// Adds to the rows of the image that start within `part` of it.
void add_image_gradient(const Grid& grid, const float* upstream, float* image, Range part) {
  for_each_inside(grid, [&](const Sample& y, const Sample& x, int64_t offset) {
    for (const auto& [row, weight] : {std::pair{y.lower, 1 - y.share}, {y.upper, y.share}}) {
      if (row < part.begin || row >= part.end) continue;
      add_scaled(upstream + offset, weight * (1 - x.share), grid.channels, image + row + x.lower);
      add_scaled(upstream + offset, weight * x.share, grid.channels, image + row + x.upper);
    }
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
    const Tensor images = images_to_read(c, false);
    const std::span<float> result = c.output(0).values<float>();
    if (result.empty()) return;
    const Grid grid = resizing_grid(alignment, images.shape(), c.output_shape(0));
    const int64_t height = std::ssize(grid.rows);
    const int64_t rows = images.shape()[0] * height;
    const auto blender = blender_for(grid, images.dtype(), rows, false);
    c.pool().for_ranges(rows, blender ? grid.row_size() / 2 : 3 * grid.row_size(), [&](int64_t first, int64_t last) {
      Resampler resampler(images, grid, blender);
      for (int64_t row = first; row < last; ++row) {
        resampler.write_row(row / height, grid.rows[row % height], &result[row * grid.row_size()]);
      }
    });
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
    const float step = count > 1 ? (end - begin) * limit / real(count - 1) : 0;
    std::vector<Sample> all(count, {.is_inside = false});
    for (int64_t i = 0; i < count; ++i) {
      const float position = count > 1 ? begin * limit + real(i) * step : (begin + end) / 2 * limit;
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
    const Tensor images = images_to_read(c, is_nearest);
    Tensor& output = c.output(0);
    const Crops crops(c, 1, images.shape(), output.shape(), is_nearest);
    if (crops.count() == 0) return;
    c.pool().for_ranges(crops.count(), 4 * output.size() / crops.count(), [&](int64_t first, int64_t last) {
      for (int64_t box = first; box < last; ++box) {
        const Grid grid = crops.grid(box);
        const auto blender = blender_for(grid, images.dtype(), std::ssize(grid.rows), is_nearest);
        Resampler resampler(images, grid, blender, outside, is_nearest);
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
    Tensor sums(DType::float32, c.output_shape(0));
    const Shape& shape = sums.shape();
    const Crops crops(c, 1, shape, c.input(0).shape(), is_nearest);
    // Boxes overlap, so each thread has some rows of the images, and looks through all the boxes.
    constexpr int64_t min_part_size = 8192;
    const int64_t wanted = std::min<int64_t>((sums.size() + c.input(0).size()) / min_part_size, c.pool().threads());
    const Partition parts(sums.size(), std::max<int64_t>(shape[2] * shape[3], 1), wanted);
    c.pool().run(parts.parts(), [&](int64_t index) {
      const Range part = parts[index];
      std::ranges::fill(sums.values<float>().subspan(part.begin, part.size()), 0.0F);
      for (int64_t box = 0; box < crops.count(); ++box) {
        const int64_t image_size = sums.size() / shape[0];
        const int64_t start = crops.image(box) * image_size;
        if (start >= part.end || start + image_size <= part.begin) continue;
        add_image_gradient(crops.grid(box), image_at(c.input(0), box), image_at(sums, crops.image(box)),
                           {part.begin - start, part.end - start});
      }
    });
    c.set_output(0, converted(sums, c.output_dtype(0), sums.shape(), c.pool()));
  };
}

/// The gradient of the four edges of one box.
std::array<float, 4> box_gradient(const Grid& grid, const float* image, const Shape& images, const float* upstream) {
  std::array<float, 4> edges{};
  // A sample moves with each edge of its box as far as it lies near that edge.
  const auto add = [&](int axis, const std::vector<Sample>& samples, const Sample& sample, float slope) {
    const float along = samples.size() > 1 ? real(&sample - samples.data()) / real(std::ssize(samples) - 1) : 0.5F;
    edges[axis - 1] += slope * real(images[axis] - 1) * (1 - along);
    edges[axis + 1] += slope * real(images[axis] - 1) * along;
  };
  for_each_inside(grid, [&](const Sample& y, const Sample& x, int64_t offset) {
    float down = 0;
    float across = 0;
    for (int64_t i = 0; i < grid.channels; ++i) {
      const auto at = [&](int64_t row, int64_t column) { return image[row + column + i]; };
      down += upstream[offset + i] *
              blend(at(y.upper, x.lower) - at(y.lower, x.lower), at(y.upper, x.upper) - at(y.lower, x.upper), x.share);
      across += upstream[offset + i] * blend(at(y.lower, x.upper) - at(y.lower, x.lower),
                                             at(y.upper, x.upper) - at(y.upper, x.lower), y.share);
    }
    add(1, grid.rows, y, down);
    add(2, grid.columns, x, across);
  });
  return edges;
}

void crop_grad_boxes_kernel(KernelContext& c) {
  const Tensor images = as_floats(c.input(1), c.pool());
  const Tensor& upstream = c.input(0);
  const Crops crops(c, 2, images.shape(), upstream.shape(), false);
  const std::span<float> edges = c.output(0).values<float>();
  if (crops.count() == 0) return void(std::ranges::fill(edges, 0.0F));
  c.pool().for_ranges(crops.count(), 4 * upstream.size() / crops.count(), [&](int64_t first, int64_t last) {
    for (int64_t box = first; box < last; ++box) {
      const float* const image = image_at(images, crops.image(box));
      std::ranges::copy(box_gradient(crops.grid(box), image, images.shape(), image_at(upstream, box)), &edges[4 * box]);
    }
  });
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
