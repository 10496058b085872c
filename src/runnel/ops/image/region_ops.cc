// Choosing, cutting out and outlining rectangles of images.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "runnel/compute/strided_copy.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/scatter.h"
#include "runnel/ops/image/resampling.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/random/random_stream.h"

namespace runnel {
namespace {

/// Pixels from `top` and `left`, up to but not including `bottom` and `right`.
struct Region {
  int64_t top = 0;
  int64_t left = 0;
  int64_t bottom = 0;
  int64_t right = 0;

  int64_t height() const { return bottom - top; }
  int64_t width() const { return right - left; }
  float area() const { return real(height() * width()); }
  bool is_empty() const { return height() <= 0 || width() <= 0; }
  Region within(const Region& other) const {
    const Region shared{std::max(top, other.top), std::max(left, other.left), std::min(bottom, other.bottom),
                        std::min(right, other.right)};
    return shared.is_empty() ? Region() : shared;
  }
  /// Its place in an image of this shape, whose channels are last.
  Strided layout(const Shape& image) const {
    Strided part = dense_layout(image);
    part.offset = top * part.strides[0] + left * part.strides[1];
    return part;
  }
};

/// Cuts off the fraction. A coordinate that is far outside any image, or not a number, stays far outside.
int64_t whole_pixels(double coordinate) {
  constexpr double far_out = 1e15;
  return static_cast<int64_t>(std::fmin(std::fmax(coordinate, -far_out), far_out));
}

/// `box` is top, left, bottom and right, as shares of these sides.
Region scaled_box(const float* box, int64_t height, int64_t width) {
  return {whole_pixels(box[0] * real(height)), whole_pixels(box[1] * real(width)), whole_pixels(box[2] * real(height)),
          whole_pixels(box[3] * real(width))};
}

Tensor image_of(const Tensor& images, int64_t index) {
  const Shape shape = without_axis(images.shape(), 0);
  return images.view(index * shape.size(), shape);
}

void draw_rule(ShapeContext& c) {
  const Shape images = c.with_rank(0, 4, "images");
  if (images[3] == 0 || images[3] == 2 || images[3] > 4) {
    throw InvalidArgument("images {} must have 1, 3 or 4 channels", images);
  }
  if (!c.shape(1).compatible_with({images[0], unknown, 4})) {
    throw InvalidArgument("boxes {} must be [batch, boxes, 4] for images {}", c.shape(1), images);
  }
  if (c.input_count() > 2) {
    const Shape colors = c.with_rank(2, 2, "colors");
    if (colors[1] != unknown && colors[1] < images[3]) {
      throw InvalidArgument("colors {} must have at least the channels of images {}", colors, images);
    }
  }
  c.set_output(0, images);
}

/// TensorFlow's colours, as rows of red, green, blue and alpha. In a grey image all are white.
Tensor default_colors(int64_t channels) {
  using Color = std::array<float, 4>;
  static constexpr std::array colors{
      Color{1, 1, 0, 1},      // Yellow
      Color{0, 0, 1, 1},      // Blue
      Color{1, 0, 0, 1},      // Red
      Color{0, 1, 0, 1},      // Lime
      Color{0.5, 0, 0.5, 1},  // Purple
      Color{0.5, 0.5, 0, 1},  // Olive
      Color{0.5, 0, 0, 1},    // Maroon
      Color{0, 0, 0.5, 1},    // Navy
      Color{0, 1, 1, 1},      // Aqua
      Color{1, 0, 1, 1},      // Fuchsia
  };
  Tensor table(DType::float32, {channels == 1 ? 1 : std::ssize(colors), 4});
  std::memcpy(table.data(), colors.data(), table.byte_size());
  return table;
}

/// Both edges of `box` are pixels of its outline. A side that lies outside the image is left out.
void draw_outline(const Region& box, const Tensor& color, Tensor& image) {
  if (box.height() < 0 || box.width() < 0) return;
  const Shape& shape = image.shape();
  for (const Region& side : {Region{box.top, box.left, box.top + 1, box.right + 1},
                             Region{box.bottom, box.left, box.bottom + 1, box.right + 1},
                             Region{box.top, box.left, box.bottom + 1, box.left + 1},
                             Region{box.top, box.right, box.bottom + 1, box.right + 1}}) {
    const Region line = side.within({0, 0, shape[0], shape[1]});
    const StridedCopy paint(image.dtype(), {line.height(), line.width(), shape[2]}, {.strides = {0, 0, 1}},
                            line.layout(shape));
    paint(color.data(), image.data(), ThreadPool::serial());
  }
}

void draw_kernel(KernelContext& c) {
  const Tensor& images = output_from_input(c);
  const Shape& shape = images.shape();
  const bool has_colors = c.input_count() > 2 && c.input(2).size() > 0;
  const Tensor given = has_colors ? c.input(2) : default_colors(shape[3]);
  const Tensor colors = converted(given, images.dtype(), given.shape(), c.pool());
  const int64_t boxes_per_image = c.input(1).shape()[1];
  const auto boxes = c.input(1).values<float>();
  for (int64_t i = 0; i < std::ssize(boxes) / 4; ++i) {
    Tensor image = image_of(images, i / boxes_per_image);
    const int64_t color = i % boxes_per_image % colors.shape()[0];
    draw_outline(scaled_box(&boxes[4 * i], shape[1] - 1, shape[2] - 1), colors.rows(color, color + 1), image);
  }
}

void glimpse_rule(ShapeContext& c) {
  const Shape images = c.with_rank(0, 4, "input");
  const Shape size = spelled_size(c, 1);
  if (!c.shape(2).compatible_with({images[0], 2})) {
    throw InvalidArgument("offsets {} must hold a row and a column for each of the images {}", c.shape(2), images);
  }
  c.set_output(0, {std::max(images[0], c.shape(2)[0]), size[0], size[1], images[3]});
}

enum class Noise : uint8_t { zero, uniform, gaussian };

Noise noise_attr(const Attrs& attrs) {
  const auto& name = attrs.get<std::string>("noise");
  const bool asks_uniform = attrs.get<bool>("uniform_noise");
  if (name == "uniform" || (name.empty() && asks_uniform)) return Noise::uniform;
  if (asks_uniform) throw InvalidArgument(R"(noise is "{}", so uniform_noise must be false)", name);
  if (name == "gaussian" || name.empty()) return Noise::gaussian;
  if (name == "zero") return Noise::zero;
  throw InvalidArgument(R"(noise is "{}". Use "uniform", "gaussian" or "zero")", name);
}

/// Of every `step`th value from `first` on.
struct Statistics {
  Statistics(std::span<const float> values, size_t first, size_t step) : low(values[first]), high(low) {
    double sum = 0;
    double squares = 0;
    for (size_t i = first; i < values.size(); i += step) {
      const double offset = double{values[i]} - values[first];
      sum += offset;
      squares += offset * offset;
      low = std::min(low, values[i]);
      high = std::max(high, values[i]);
    }
    const double share = static_cast<double>(step) / static_cast<double>(values.size());
    mean = static_cast<float>(values[first] + sum * share);
    deviation = static_cast<float>(std::sqrt(std::max(squares * share - sum * sum * share * share, 0.0)));
  }

  float low;
  float high;
  float mean;
  float deviation;
};

/// Uniform noise spans the image's range. Gaussian noise has the mean, deviation and range of each channel.
void fill_with_noise(Noise noise, const Tensor& image, std::span<float> glimpse) {
  if (noise == Noise::zero || image.size() == 0) return void(std::ranges::fill(glimpse, 0.0F));
  std::mt19937_64 engine(unpredictable_stream().key);
  std::uniform_real_distribution<float> uniform;
  std::normal_distribution<float> normal;
  const size_t step = noise == Noise::uniform ? 1 : image.shape()[2];
  for (size_t first = 0; first < step; ++first) {
    const Statistics of(image.values<float>(), first, step);
    for (size_t i = first; i < glimpse.size(); i += step) {
      glimpse[i] = noise == Noise::uniform ? of.low + uniform(engine) * (of.high - of.low)
                                           : std::clamp(of.mean + normal(engine) * of.deviation, of.low, of.high);
    }
  }
}

struct GlimpsePlacement {
  /// The first row, or column, of a glimpse of `size` in an image with a side of `side`.
  int64_t start(float offset, int64_t side, int64_t size) const {
    // The second version takes an offset as the glimpse's middle only if it is both normalized and centred.
    const bool is_middle = is_first_version || (normalized && centered);
    if (normalized) offset *= real(side);
    if (centered) offset = (is_middle ? offset / 2 : offset) + real(side) / 2;
    return whole_pixels(is_middle ? offset - real(size) / 2 : offset);
  }

  bool is_first_version;
  bool normalized;
  bool centered;
};

void cut_glimpse(const Tensor& image, const Region& window, Noise noise, Tensor glimpse) {
  const Shape& shape = image.shape();
  const Region seen = window.within({0, 0, shape[0], shape[1]});
  if (seen.height() < window.height() || seen.width() < window.width()) {
    fill_with_noise(noise, image, glimpse.values<float>());
  }
  if (seen.is_empty()) return;
  const Region place{.top = seen.top - window.top, .left = seen.left - window.left};
  const StridedCopy copy(image.dtype(), {seen.height(), seen.width(), shape[2]}, seen.layout(shape),
                         place.layout(glimpse.shape()));
  copy(image.data(), glimpse.data(), ThreadPool::serial());
}

template <bool IsFirstVersion>
Kernel glimpse_kernel(const Attrs& attrs) {
  const GlimpsePlacement placement{IsFirstVersion, attrs.get<bool>("normalized"), attrs.get<bool>("centered")};
  return [placement, noise = noise_attr(attrs)](KernelContext& c) {
    const Tensor& images = c.input(0);
    const Tensor& output = c.output(0);
    if (output.size() == 0) return;
    const Shape& size = output.shape();
    const auto offsets = c.input(2).values<float>();
    c.pool().for_ranges(size[0], output.size() / size[0], [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        const int64_t top = placement.start(offsets[2 * i], images.shape()[1], size[1]);
        const int64_t left = placement.start(offsets[2 * i + 1], images.shape()[2], size[2]);
        cut_glimpse(image_of(images, i), {top, left, top + size[1], left + size[2]}, noise, image_of(output, i));
      }
    });
  };
}

void random_crop_rule(ShapeContext& c) {
  const Shape size = spelled_size(c, 1);
  c.set_output(0, {size[0], size[1], c.with_rank(0, 3, "image")[2]});
}

Kernel random_crop_kernel(const Attrs& attrs) {
  return [seeds = NodeSeeds(attrs)](KernelContext& c) {
    const Shape& image = c.input(0).shape();
    const Shape& crop = c.output_shape(0);
    if (crop[0] > image[0] || crop[1] > image[1]) {
      throw FailedPrecondition("a crop of shape {} does not fit in an image of shape {}", crop, image);
    }
    RandomNumbers random(seeds.reserve(c, 1));
    const auto start = [&](int axis) {
      return image[axis] > crop[axis] ? random.word() % (image[axis] - crop[axis] + 1) : 0;
    };
    Region corner;
    corner.left = start(1);
    corner.top = start(0);
    set_output_to_part(c, 0, c.input(0), crop, corner.layout(image));
  };
}

/// Draws crops of an image until one covers enough of some object. Given a stream, it finds the crop that TensorFlow
/// does, so the order of the draws and the roundings in float matter.
class CropSampler {
 public:
  explicit CropSampler(const Attrs& attrs)
      : aspects_(checked_range(attrs, "aspect_ratio_range", std::numeric_limits<float>::max())),
        areas_(checked_range(attrs, "area_range", 1)),
        attempts_(attrs.get<int64_t>("max_attempts")) {
    if (attempts_ <= 0 || attempts_ > std::numeric_limits<int32_t>::max()) {
      throw InvalidArgument("max_attempts is {}, but must be a positive int32", attempts_);
    }
  }

  int64_t attempts() const { return attempts_; }

  /// The whole image if no attempt succeeds.
  Region sample(const Region& image, std::span<const Region> objects, float least_cover, RandomNumbers& random) const {
    for (int64_t attempt = 0; attempt < attempts_ && areas_[0] <= areas_[1] && !image.is_empty(); ++attempt) {
      const float aspect = random.uniform_float() * (aspects_[1] - aspects_[0]) + aspects_[0];
      const std::optional<Region> crop = draw_crop(image, aspect, random);
      const auto is_covered = [&](const Region& object) {
        return object.area() >= 1 && crop->within(object).area() / object.area() >= least_cover;
      };
      if (crop && std::ranges::any_of(objects, is_covered)) return *crop;
    }
    return image;
  }

 private:
  static std::array<float, 2> checked_range(const Attrs& attrs, std::string_view name, float most) {
    const auto& ends = attrs.get<std::vector<float>>(name);
    if (ends.size() != 2 || !std::ranges::all_of(ends, [&](float end) { return end > 0 && end <= most; })) {
      throw InvalidArgument("{} is {}, but needs two numbers above 0 and at most {}", name, attrs.at(name), most);
    }
    return {ends[0], ends[1]};
  }

  std::optional<Region> draw_crop(const Region& image, float aspect, RandomNumbers& random) const {
    const auto area_at = [&](float share) { return share * real(image.width()) * real(image.height()); };
    const auto width_for = [&](int64_t height) { return whole_pixels(std::rint(real(height) * aspect)); };
    const auto height_for = [&](float area) { return whole_pixels(std::rint(std::sqrt(area / aspect))); };
    const auto area_for = [&](int64_t height) {
      return static_cast<float>(double(height) * double(width_for(height)));
    };
    const auto below = [&](int64_t count) -> int64_t { return random.below(static_cast<uint32_t>(count)); };
    const float least_area = area_at(areas_[0]);
    const float most_area = area_at(areas_[1]);

    int64_t tallest = height_for(most_area);
    if (width_for(tallest) > image.width()) {
      constexpr double under_half = 0.5 - 1e-7;  // The most that rounds down.
      tallest = whole_pixels((static_cast<double>(image.width()) + under_half) / aspect);
      if (width_for(tallest) > image.width()) --tallest;
    }
    tallest = std::min(tallest, image.height());
    int64_t height = std::min(height_for(least_area), tallest);
    if (height < tallest) height += below(tallest - height + 1);
    // Rounding may have taken the area just out of its range.
    if (area_for(height) < least_area) ++height;
    if (area_for(height) > most_area) --height;

    const Region size{.bottom = height, .right = width_for(height)};
    if (size.is_empty() || size.bottom > image.bottom || size.right > image.right) return std::nullopt;
    if (size.area() < least_area || size.area() > most_area) return std::nullopt;
    const int64_t top = size.bottom < image.bottom ? below(image.bottom - size.bottom) : 0;
    const int64_t left = size.right < image.right ? below(image.right - size.right) : 0;
    return Region{top, left, top + size.bottom, left + size.right};
  }

  std::array<float, 2> aspects_;
  std::array<float, 2> areas_;
  int64_t attempts_;
};

void sample_rule(ShapeContext& c) {
  if (!c.shape(0).compatible_with({3})) {
    throw InvalidArgument("image_size must hold a height, a width and channels, but has shape {}", c.shape(0));
  }
  if (!c.shape(1).compatible_with({unknown, unknown, 4})) {
    throw InvalidArgument("bounding_boxes must be [batch, boxes, 4], but has shape {}", c.shape(1));
  }
  if (c.input_count() > 2) c.with_rank(2, 0, "min_object_covered");
  c.set_output(0, {3});
  c.set_output(1, {3});
  c.set_output(2, {1, 1, 4});
}

Region whole_image(const Tensor& image_size) {
  const Dims sizes = image_size.as_indices();
  if (std::min(sizes[0], sizes[1]) < 0 || std::max(sizes[0], sizes[1]) >= std::numeric_limits<int32_t>::max()) {
    throw InvalidArgument("the height and width of image_size {} must be from 0 to the largest int32", sizes);
  }
  return {.bottom = sizes[0], .right = sizes[1]};
}

std::vector<Region> objects_in(const Region& image, const Tensor& boxes, bool defaults_to_image) {
  const auto edges = boxes.values<float>();
  if (!std::ranges::all_of(edges, [](float edge) { return edge >= 0 && edge <= 1; })) {
    throw InvalidArgument("each coordinate of bounding_boxes must be from 0 to 1, but they are {}", boxes);
  }
  if (edges.empty() && !defaults_to_image) {
    throw InvalidArgument("there are no bounding boxes. Pass some, or set use_image_if_no_bounding_boxes");
  }
  if (edges.empty()) return {image};
  std::vector<Region> objects;
  for (size_t i = 0; i < edges.size(); i += 4) objects.push_back(scaled_box(&edges[i], image.height(), image.width()));
  return objects;
}

/// The first two outputs are the `begin` and `size` of a Slice that keeps all channels.
void give_crop(KernelContext& c, const Region& crop, const Region& image) {
  const auto give_sizes = [&](int output, const Dims& sizes) {
    c.set_output(output,
                 converted(Tensor::from_indices(DType::int64, sizes, {3}), c.output_dtype(output), {3}, c.pool()));
  };
  give_sizes(0, {crop.top, crop.left, 0});
  give_sizes(1, {crop.height(), crop.width(), -1});
  const float height = real(image.height());
  const float width = real(image.width());
  const std::array box{real(crop.top) / height, real(crop.left) / width, real(crop.bottom) / height,
                       real(crop.right) / width};
  std::ranges::copy(box, c.output(2).values<float>().begin());
}

Kernel sample_kernel(const Attrs& attrs) {
  return [sampler = CropSampler(attrs), seeds = attrs.find("seed") ? NodeSeeds(attrs) : NodeSeeds(),
          fixed_cover = attrs.get_or("min_object_covered", 0.0F),
          defaults_to_image = attrs.get<bool>("use_image_if_no_bounding_boxes")](KernelContext& c) {
    // An attempt usually takes four words, which are one block.
    RandomNumbers random(c.input_count() > 3 ? stream_of_seed(c.input(3)) : seeds.reserve(c, sampler.attempts()));
    const float least_cover = c.input_count() > 2 ? c.input(2).item<float>() : fixed_cover;
    if (!(least_cover >= 0)) throw InvalidArgument("min_object_covered is {}, but must not be negative", least_cover);
    const Region image = whole_image(c.input(0));
    give_crop(c, sampler.sample(image, objects_in(image, c.input(1), defaults_to_image), least_cover, random), image);
  };
}

}  // namespace

OpTable region_ops() {
  OpTable table{
      {.name = "ExtractGlimpse", .shape = glimpse_rule, .kernel = glimpse_kernel<true>, .gradient = no_gradient},
      {.name = "ExtractGlimpseV2", .shape = glimpse_rule, .kernel = glimpse_kernel<false>, .gradient = no_gradient},
      {.name = "RandomCrop", .shape = random_crop_rule, .kernel = random_crop_kernel, .gradient = no_gradient},
  };
  for (const std::string_view name : {"DrawBoundingBoxes", "DrawBoundingBoxesV2"}) {
    table.push_back({.name = name, .shape = draw_rule, .kernel = plain_kernel(draw_kernel), .gradient = no_gradient});
  }
  for (const std::string_view name :
       {"SampleDistortedBoundingBox", "SampleDistortedBoundingBoxV2", "StatelessSampleDistortedBoundingBox"}) {
    table.push_back({.name = name, .shape = sample_rule, .kernel = sample_kernel, .gradient = no_gradient});
  }
  return table;
}

}  // namespace runnel
