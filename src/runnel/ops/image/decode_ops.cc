// Decoding image files. As in TensorFlow, the file's first bytes choose the decoder, whatever the op's name.

#include "runnel/compute/step.h"
#include "runnel/compute/strided_copy.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/image/codecs.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {
namespace {

/// What an op gives, and so which files it takes.
enum class Result : uint8_t { still, frames, bitmap, any };

JpegOptions jpeg_options(const Attrs& attrs) {
  const auto ratio = attrs.get_or<int64_t>("ratio", 1);
  if (ratio != 1 && ratio != 2 && ratio != 4 && ratio != 8)
    throw InvalidArgument("ratio is {}, but must be 1, 2, 4 or 8", ratio);
  const auto method = attrs.get_or<std::string>("dct_method", "");
  if (!method.empty() && method != "INTEGER_FAST" && method != "INTEGER_ACCURATE") {
    throw InvalidArgument(R"(dct_method is "{}". Use "INTEGER_FAST" or "INTEGER_ACCURATE")", method);
  }
  return {.ratio = ratio,
          .fancy_upscaling = attrs.get_or("fancy_upscaling", true),
          .accurate_dct = method == "INTEGER_ACCURATE",
          .recovers_truncated = attrs.get_or("try_recover_truncated", false),
          .acceptable_fraction = attrs.get_or("acceptable_fraction", 1.0F)};
}

int64_t channels_attr(const Attrs& attrs) {
  const auto channels = attrs.get_or<int64_t>("channels", 0);
  if (channels < 0 || channels == 2 || channels > 4)
    throw InvalidArgument("channels is {}, but must be 0, 1, 3 or 4", channels);
  return channels;
}

struct Decoder {
  Result result;
  int64_t channels;
  bool expands_animations;
  JpegOptions jpeg;

  /// A `window` ends up as its place in the result, which may be only a part of the image.
  Tensor decode(std::string_view file, DType dtype, Dims* window) const {
    if (file.starts_with("BM") && (result == Result::bitmap || result == Result::any))
      return decode_bmp(file, channels);
    if (result == Result::bitmap)
      throw InvalidArgument("the {} bytes are not a BMP file. Use DecodeImage", file.size());
    if (file.starts_with("\xff\xd8\xff")) return decode_jpeg(file, channels, jpeg, window);
    if (file.starts_with("\x89PNG\r\n\x1a\n"))
      return decode_png(file, channels, dtype == DType::uint8 ? dtype : DType::uint16);
    if (!file.starts_with("GIF8")) {
      throw InvalidArgument("the {} bytes are not a JPEG, PNG or GIF file, nor a BMP given to DecodeImage",
                            file.size());
    }
    if (channels != 0 && channels != 3) throw InvalidArgument("a GIF gives 3 channels, not {}", channels);
    Tensor frames = decode_gif(file, !expands_animations);
    if (result != Result::still && expands_animations) return frames;
    if (frames.shape()[0] != 1)
      throw InvalidArgument("the GIF has {} frames. Use DecodeGif or DecodeImage", frames.shape()[0]);
    return frames.reshaped(without_axis(frames.shape(), 0));
  }
};

/// Floats run from 0 to 1, and a byte becomes the high half of a uint16.
Tensor with_depth(const Tensor& image, DType dtype, ThreadPool& pool) {
  if (image.dtype() == dtype) return image;
  const double largest = image.dtype() == DType::uint8 ? 255 : 65535;
  const Expr sample = cast(Expr::input(0, image.dtype()), dtype) * (dtype == DType::float32 ? 1 / largest : 256);
  Tensor result(dtype, image.shape());
  run_primitive(Map{image.shape(), {{image.dtype(), dense_layout(image.shape())}}, {sample}}, {image.data()},
                {result.data()}, pool);
  return result;
}

/// `window` is the top, left, height and width.
void give_cropped(KernelContext& c, const Tensor& image, const Dims& window) {
  const Shape& shape = image.shape();
  check_crop_window(window, shape);
  Strided part = dense_layout(shape);
  part.offset = window[0] * part.strides[0] + window[1] * part.strides[1];
  Tensor& output = c.allocate_output(0, {window[2], window[3], shape[2]});
  run_primitive(Copy{image.dtype(), output.shape(), part}, {image.data()}, {output.data()}, c.pool());
}

void decode_rule(Result result, ShapeContext& c) {
  c.with_rank(0, 0, "contents");
  const int64_t channels = channels_attr(c.attrs());
  Dims dims{unknown, unknown, channels == 0 ? unknown : channels};
  if (c.input_count() > 1) {
    if (!c.shape(1).compatible_with({4}))
      throw InvalidArgument("crop_window must hold 4 numbers, but has shape {}", c.shape(1));
    const std::optional<Dims> window = c.running() ? std::nullopt : c.indices(1);
    for (int axis = 0; window && axis < 2; ++axis) dims[axis] = (*window)[axis + 2];
  }
  if (result == Result::frames) dims = {unknown, unknown, unknown, c.running() ? unknown : 3};
  if (!c.attrs().get_or("expand_animations", false)) c.set_output(0, dims);
}

OpSpec decode_op(std::string_view name, Result result) {
  const auto kernel = [result](const Attrs& attrs) -> Kernel {
    const Decoder decoder{result, result == Result::frames ? 3 : channels_attr(attrs),
                          attrs.get_or("expand_animations", true), jpeg_options(attrs)};
    return [decoder](KernelContext& c) {
      const DType dtype = c.output_dtype(0);
      const bool crops = c.input_count() > 1;
      Dims window = crops ? c.input(1).as_indices() : Dims();
      const Tensor image =
          with_depth(decoder.decode(c.input(0).item<std::string>(), dtype, crops ? &window : nullptr), dtype, c.pool());
      if (crops) return give_cropped(c, image, window);
      const bool lacks_frames = decoder.result == Result::frames && image.rank() == 3;
      c.set_output(0, lacks_frames ? image.reshaped(with_axis(image.shape(), 0, 1)) : image);
    };
  };
  return {.name = name,
          .shape = [result](ShapeContext& c) { decode_rule(result, c); },
          .kernel = kernel,
          .gradient = no_gradient};
}

void jpeg_shape_rule(ShapeContext& c) {
  c.with_rank(0, 0, "contents");
  c.set_output(0, {3});
}

void jpeg_shape_kernel(KernelContext& c) {
  c.set_output(0, Tensor::from_indices(c.output_dtype(0), jpeg_shape(c.input(0).item<std::string>()).dims(), {3}));
}

}  // namespace

OpTable decode_ops() {
  return {
      decode_op("DecodeJpeg", Result::still),
      decode_op("DecodeAndCropJpeg", Result::still),
      decode_op("DecodePng", Result::still),
      decode_op("DecodeGif", Result::frames),
      decode_op("DecodeBmp", Result::bitmap),
      decode_op("DecodeImage", Result::any),
      {.name = "ExtractJpegShape",
       .shape = jpeg_shape_rule,
       .kernel = plain_kernel(jpeg_shape_kernel),
       .gradient = no_gradient},
  };
}

}  // namespace runnel
