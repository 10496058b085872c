// Changing the colours of pixels. Each op is a recipe from the three channels of a pixel to three new ones.

#include <array>

#include "runnel/base/memory.h"
#include "runnel/compute/step.h"
#include "runnel/compute/strided_copy.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {
namespace {

using Pixel = std::array<Expr, 3>;
/// `amount` is the op's second input, if it has one.
using PixelRecipe = Pixel (*)(const Pixel& pixel, const Expr& amount);

Expr clamp_to_unit(const Expr& x) { return min(max(x, 0), 1); }
Expr brightest(const Pixel& rgb) { return max(max(rgb[0], rgb[1]), rgb[2]); }
Expr darkest(const Pixel& rgb) { return min(min(rgb[0], rgb[1]), rgb[2]); }

/// In sixths of a turn, from -1 to 5. `chroma` is the brightest channel less the darkest.
Expr hue_in_sixths(const Pixel& rgb, const Expr& value, const Expr& chroma) {
  const auto& [red, green, blue] = rgb;
  const Expr is_red = red == value;
  const Expr is_green = green == value;
  const Expr lean = select(is_red, green - blue, select(is_green, blue - red, red - green)) / chroma;
  return select(chroma > 0, select(is_red, lean, select(is_green, lean + 2, lean + 4)), 0);
}

/// The colour whose hue is `sixths`, from 0 to 6, and whose channels run from `lowest` up to `lowest + chroma`.
Pixel with_hue(const Expr& sixths, const Expr& lowest, const Expr& chroma) {
  const auto channel = [&](const Expr& share) { return lowest + chroma * clamp_to_unit(share); };
  return {channel(abs(sixths - 3) - 1), channel(2 - abs(sixths - 2)), channel(2 - abs(sixths - 4))};
}

Pixel rgb_to_hsv(const Pixel& rgb, const Expr& /*amount*/) {
  const Expr value = brightest(rgb);
  const Expr chroma = value - darkest(rgb);
  const Expr hue = hue_in_sixths(rgb, value, chroma) * (1.0 / 6);
  return {select(hue < 0, hue + 1, hue), select(value > 0, chroma / value, 0), value};
}

Pixel hsv_to_rgb(const Pixel& hsv, const Expr& /*amount*/) {
  const auto& [hue, saturation, value] = hsv;
  const Expr chroma = saturation * value;
  return with_hue(hue * 6, value - chroma, chroma);
}

Pixel turn_hue(const Pixel& rgb, const Expr& delta) {
  const Expr value = brightest(rgb);
  const Expr lowest = darkest(rgb);
  const Expr chroma = value - lowest;
  const Expr turns = hue_in_sixths(rgb, value, chroma) * (1.0 / 6) + delta;
  return with_hue((turns - floor(turns)) * 6, lowest, chroma);
}

// With hue and value fixed, each channel's distance from the brightest is in proportion to the saturation.
Pixel scale_saturation(const Pixel& rgb, const Expr& scale) {
  const Expr value = brightest(rgb);
  const Expr chroma = value - darkest(rgb);
  const Expr factor = select(value > 0 && chroma > 0, min(max(scale, 0), value / chroma), 0);
  const auto channel = [&](const Expr& x) { return value - (value - x) * factor; };
  return {channel(rgb[0]), channel(rgb[1]), channel(rgb[2])};
}

/// Reads the planes of three channels, and the amount, and writes each channel as an array of its own.
Map pixel_map(PixelRecipe recipe, DType dtype, int64_t count, bool has_amount) {
  const DType wide = dtype == DType::float64 ? dtype : DType::float32;
  const auto channel = [&](int i) { return cast(Expr::input(i, dtype), wide); };
  Map map{.shape = {count}};
  for (int i = 0; i < 3; ++i) map.inputs.push_back({dtype, {i * count, {1}}});
  if (has_amount) map.inputs.push_back({DType::float32, {0, {0}}});
  for (const Expr& result : recipe({channel(0), channel(1), channel(2)}, Expr::input(3, DType::float32))) {
    map.outputs.push_back(cast(result, dtype));
  }
  return map;
}

/// Recolours `blocks` runs of `count` pixels, from pixel `start` on. A run's planes stay in the cache.
void recolor_blocks(KernelContext& c, PixelRecipe recipe, int64_t start, int64_t blocks, int64_t count) {
  if (blocks == 0 || count == 0) return;
  const DType dtype = c.output_dtype(0);
  const size_t width = size_of(dtype);
  const bool has_amount = c.input_count() > 1;
  const Step step = prepare(pixel_map(recipe, dtype, count, has_amount), {});
  const StridedCopy separate(dtype, {3, count}, {.strides = {1, 3}}, dense_layout({3, count}));
  const StridedCopy interleave(dtype, {count, 3}, {.strides = {1, count}}, dense_layout({count, 3}));
  std::byte* const output = c.output(0).bytes().data();
  c.pool().for_ranges(blocks, 12 * count, [&](int64_t first, int64_t last) {
    ScratchBuffer buffer;
    std::byte* const scratch = buffer.reserve(step.scratch_bytes);
    Tensor channels(dtype, {2, 3, count});
    std::byte* const given = channels.bytes().data();
    std::byte* const planes = given + 3 * count * width;
    const std::array<const void*, 4> inputs{given, given, given, has_amount ? c.input(1).data() : nullptr};
    const std::array<void*, 3> outputs{planes, planes + count * width, planes + 2 * count * width};
    for (int64_t block = first; block < last; ++block) {
      const size_t offset = (start + block * count) * 3 * width;
      separate(c.input(0).bytes().data() + offset, given, ThreadPool::serial());
      step.run({std::span(inputs).first(has_amount ? 4 : 3), outputs, scratch, ThreadPool::serial()});
      interleave(planes, output + offset, ThreadPool::serial());
    }
  });
}

void pixel_rule(ShapeContext& c) {
  const bool has_amount = c.input_count() > 1;
  if (has_amount) c.with_rank(1, 0, "the amount");
  const Shape& images = c.with_min_rank(0, has_amount ? 3 : 1, "images");
  if (images[-1] != unknown && images[-1] != 3) throw InvalidArgument("images {} must have 3 channels", images);
  if (images.has_rank()) c.set_output(0, with_size(images, images.rank() - 1, 3));
}

template <PixelRecipe Recipe>
void pixel_kernel(KernelContext& c) {
  constexpr int64_t block_pixels = 2000;
  const int64_t pixels = c.output(0).size() / 3;
  const int64_t rest = pixels % block_pixels;
  recolor_blocks(c, Recipe, 0, pixels / block_pixels, block_pixels);
  recolor_blocks(c, Recipe, pixels - rest, 1, rest);
}

// Of channels that tie, the first counts as the brightest and the last as the darkest. A grey pixel's hue has no
// gradient, and as in TensorFlow a channel that is not positive gets none from the saturation.
void rgb_to_hsv_gradient(GradientContext& g) {
  const AnyOperand& rgb = g.input(0);
  const auto flags = [&](const AnyOperand& mask) { return cast<Any>(mask, {.dst_t = rgb.dtype()}); };
  const auto only_one = [&](const AnyOperand& extreme, bool last) -> AnyOperand {
    const AnyOperand ties = flags(math::equal(rgb, extreme));
    return ties * flags(math::equal(math::cumsum(ties, -1, {.reverse = last}), 1));
  };
  const auto inverse = [&](const AnyOperand& x) -> AnyOperand { return flags(x > 0) / select(x > 0, x, ones_like(x)); };
  const auto upstream = [&](int channel) { return g.upstream()[{ellipsis, Slice{channel, channel + 1}}]; };
  const AnyOperand value = math::reduce_max(rgb, -1, {.keep_dims = true});
  const AnyOperand lowest = math::reduce_min(rgb, -1, {.keep_dims = true});
  const AnyOperand is_brightest = only_one(value, false);
  const AnyOperand is_darkest = only_one(lowest, true);
  const AnyOperand per_chroma = inverse(value - lowest);
  // The hue leans towards the channel after the brightest, and away from the one before it.
  const AnyOperand sides = roll(is_brightest, 1, -1) - roll(is_brightest, -1, -1);
  const AnyOperand lean = math::reduce_sum(sides * rgb, -1, {.keep_dims = true}) * per_chroma;
  const AnyOperand hue = (sides - lean * (is_brightest - is_darkest)) * per_chroma / 6;
  const AnyOperand per_value = inverse(value);
  const AnyOperand saturation = (is_brightest * lowest * per_value - is_darkest) * per_value * flags(rgb > 0);
  g.set(0, upstream(0) * hue + upstream(1) * saturation + upstream(2) * is_brightest);
}

void contrast_rule(ShapeContext& c) {
  for (int i = 1; i < c.input_count(); ++i) c.with_rank(i, 0, "the factor, and each limit,");
  c.set_output(0, c.with_min_rank(0, 3, "images"));
}

// The first version of the op has two more inputs, which it clamps the result between.
Stages contrast_stages(const ShapeContext& c) {
  const Shape& images = c.shape(0);
  const int64_t count = images.slice(0, images.rank() - 3).size();
  const Shape rows{count, images[-2], images[-1]};
  // Each row of an image is one long axis, since the channels are too few for a vector.
  const Shape shape{count, images[-3], rows.slice(1, 3).size()};
  const Shape each_image{count, 1, shape[2]};
  const Shape each_channel{count, 1, images[-1]};
  const Map::Reduction down{ReduceOp::mean, {false, true, false}};
  const Expr x = cast(Expr::input(0, c.dtype(0)), DType::float32);
  const Expr number = Expr::input(0, DType::float32);
  Map map{.shape = shape, .inputs = {{c.dtype(0), dense_layout(shape)}}};
  Stages stages(c);
  int means = stages.add(Map{shape, map.inputs, {x}, down}, {0}, {DType::float32, each_image});
  means = stages.add(Map{rows, {{DType::float32, dense_layout(rows)}}, {number}, down}, {means},
                     {DType::float32, each_channel});
  means =
      stages.add(Copy{DType::float32, rows, broadcast_strides(each_channel, rows)}, {means}, {DType::float32, rows});
  std::vector<int> arrays{0};
  const auto read = [&](int array, const Shape& its_shape) {
    map.inputs.push_back({DType::float32, broadcast_strides(its_shape, shape)});
    arrays.push_back(array);
    return Expr::input(static_cast<int>(arrays.size()) - 1, DType::float32);
  };
  const Expr mean = read(means, each_image);
  Expr result = (x - mean) * read(1, {}) + mean;
  if (c.input_count() > 2) {
    result = min(result, read(3, {}));
    result = max(result, read(2, {}));
  }
  map.outputs = {cast(result, c.output_dtype(0))};
  stages.outputs = {stages.add(map, arrays, {c.output_dtype(0), shape})};
  return stages;
}

}  // namespace

OpTable color_ops() {
  return {
      {.name = "RGBToHSV",
       .shape = pixel_rule,
       .kernel = plain_kernel(pixel_kernel<rgb_to_hsv>),
       .gradient = rgb_to_hsv_gradient},
      {.name = "HSVToRGB",
       .shape = pixel_rule,
       .kernel = plain_kernel(pixel_kernel<hsv_to_rgb>),
       .gradient = no_gradient},
      {.name = "AdjustHue", .shape = pixel_rule, .kernel = plain_kernel(pixel_kernel<turn_hue>)},
      {.name = "AdjustSaturation", .shape = pixel_rule, .kernel = plain_kernel(pixel_kernel<scale_saturation>)},
      {.name = "AdjustContrast", .shape = contrast_rule, .stages = contrast_stages},
      {.name = "AdjustContrastv2", .shape = contrast_rule, .stages = contrast_stages},
  };
}

}  // namespace runnel
