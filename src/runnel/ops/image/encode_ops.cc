// Encoding images as the bytes of files.

#include <limits>
#include <string>

#include "runnel/graph/op_spec.h"
#include "runnel/ops/image/codecs.h"

namespace runnel {
namespace {

int checked_setting(int64_t value, int low, int high, std::string_view name) {
  if (value < low || value > high) throw InvalidArgument("{} is {}, but must be from {} to {}", name, value, low, high);
  return static_cast<int>(value);
}

int checked_quality(int64_t quality) { return checked_setting(quality, 0, 100, "quality"); }

void jpeg_rule(ShapeContext& c) {
  const Shape image = c.with_rank(0, 3, "the image");
  if (c.input_count() > 1) c.with_rank(1, 0, "quality");
  c.set_output(0, {});
  if (!c.running()) return;
  const auto format = c.attrs().get_or<std::string>("format", "");
  if (!(image[2] == 1 && format != "rgb") && !(image[2] == 3 && format != "grayscale")) {
    throw InvalidArgument(R"(format "{}" does not suit an image of shape {}: grayscale has 1 channel, and rgb 3)",
                          format, image);
  }
}

Kernel jpeg_kernel(const Attrs& attrs) {
  const auto density = [&](std::string_view name) {
    return static_cast<uint16_t>(
        checked_setting(attrs.get<int64_t>(name), 0, std::numeric_limits<uint16_t>::max(), name));
  };
  using Unit = JpegSettings::Unit;
  JpegSettings settings{.quality = checked_quality(attrs.get<int64_t>("quality")),
                        .progressive = attrs.get<bool>("progressive"),
                        .optimizes_size = attrs.get<bool>("optimize_size"),
                        .halves_chroma = attrs.get<bool>("chroma_downsampling"),
                        .density_unit = attrs.get<std::string>("density_unit") == "in" ? Unit::inch : Unit::centimetre,
                        .x_density = density("x_density"),
                        .y_density = density("y_density"),
                        .xmp_metadata = attrs.get<std::string>("xmp_metadata")};
  return [settings = std::move(settings)](KernelContext& c) {
    c.set_output(0, scalar(encode_jpeg(c.input(0), settings)));
  };
}

void variable_quality_kernel(KernelContext& c) {
  c.set_output(0, scalar(encode_jpeg(c.input(0), {.quality = checked_quality(c.input(1).as_index())})));
}

void png_rule(ShapeContext& c) {
  const Shape& images = c.with_min_rank(0, 3, "the image");
  if (images.has_rank()) c.set_output(0, images.slice(0, images.rank() - 3));
}

Kernel png_kernel(const Attrs& attrs) {
  return [compression = checked_setting(attrs.get<int64_t>("compression"), -1, 9, "compression")](KernelContext& c) {
    constexpr int64_t cycles_per_sample = 100;
    const Tensor& images = c.input(0);
    const Shape image = images.shape().slice(images.rank() - 3, images.rank());
    checked_setting(image[2], 1, 4, "the number of channels");
    const std::span<std::string> files = c.output(0).values<std::string>();
    if (files.empty()) return;
    c.pool().for_ranges(std::ssize(files), cycles_per_sample * image.size(), [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) files[i] = encode_png(images.view(i * image.size(), image), compression);
    });
  };
}

}  // namespace

OpTable encode_ops() {
  return {
      {.name = "EncodeJpeg", .shape = jpeg_rule, .kernel = jpeg_kernel, .gradient = no_gradient},
      {.name = "EncodeJpegVariableQuality",
       .shape = jpeg_rule,
       .kernel = plain_kernel(variable_quality_kernel),
       .gradient = no_gradient},
      {.name = "EncodePng", .shape = png_rule, .kernel = png_kernel, .gradient = no_gradient},
  };
}

}  // namespace runnel
