// Images and sounds, decoded by the ops that a model would use. Nothing is resized, scaled or resampled.

#include <algorithm>

#include "runnel/api/audio.h"
#include "runnel/api/image.h"
#include "runnel/base/file.h"
#include "runnel/base/function_ref.h"
#include "runnel/cli/input_files.h"
#include "runnel/formats/raw_bytes.h"
#include "runnel/graph/slicing.h"
#include "runnel/runtime/eager.h"

namespace runnel::cli {
namespace {

std::string describe_files(std::span<const std::string> paths) {
  if (paths.size() == 1) return fmt::format("'{}'", paths[0]);
  return fmt::format("the batch of {} files from '{}' to '{}'", paths.size(), paths.front(), paths.back());
}

/// What `decode` makes of each file's bytes, along a new first axis.
Tensor decode_each(std::span<const std::string> paths, FunctionRef<Tensor(const Operand<std::string>&)> decode) {
  Eager eager({.threads = 1});
  Tensor batch;
  for (int64_t row = 0; row < std::ssize(paths); ++row) {
    const Operand<std::string> bytes(eager.constant(scalar(read_file(paths[row]))));
    Tensor item;
    try {
      item = decode(bytes);
    } catch (...) {
      rethrow_with_context(fmt::format("cannot read '{}'", paths[row]));
    }
    const Shape shape = concatenate({std::ssize(paths)}, item.shape());
    if (paths.size() == 1) return item.reshaped(shape);
    if (row == 0) {
      check_decoded_size(describe_files(paths),
                         static_cast<double>(item.byte_size()) * static_cast<double>(paths.size()));
      batch = Tensor(item.dtype(), shape);
    }
    if (shape != batch.shape() || item.dtype() != batch.dtype()) {
      throw InvalidArgument(
          "'{}' is {}{} and '{}' is {}{}, so they make no batch. Make them alike, or run one at a time.", paths[0],
          batch.dtype(), row_shape(batch.shape()), paths[row], item.dtype(), item.shape());
    }
    copy_elements(item.dtype(), item.data(), batch.rows(row, row + 1).data(), item.size());
  }
  return batch;
}

/// The first of `shapes` that the input takes. A first axis of fixed size may be met by --batch, so it is left open.
std::optional<Shape> first_fit(const std::vector<Shape>& shapes, int64_t files, const Shape& wanted) {
  for (const Shape& row : shapes) {
    if (wanted.compatible_with(concatenate({unknown}, row))) return concatenate({files}, row);
    if (files == 1 && wanted.compatible_with(row)) return row;
  }
  return std::nullopt;
}

bool is_channel_count(int64_t size) { return size == 1 || size == 3 || size == 4; }

/// 0 stands for as many as the file has.
int64_t channels_of(const ModelTensor& input) {
  const Shape& shape = input.shape;
  if (!shape.has_rank() || (shape.rank() > 2 && shape[-1] == unknown)) return 0;
  if (shape.rank() > 2 && is_channel_count(shape[-1])) return shape[-1];
  if (shape.rank() == 2 || shape.rank() == 3) return 1;
  throw InvalidArgument("input '{}' takes {}, which is not pixels with their channels last. Save the array as .npy.",
                        input.key, shape);
}

/// `DecodeImage` gives the bytes of an 8-bit BMP as they stand, which is right only if its palette runs through the
/// greys.
void check_plain_bitmap(std::string_view file) {
  constexpr size_t file_header_bytes = 14;
  ByteReader fields(file);
  fields.take(file_header_bytes);
  const size_t palette = file_header_bytes + fields.little_endian<uint32_t>();
  fields.take(10);  // The width, the height and the planes.
  if (fields.little_endian<uint16_t>() != 8) return;
  bool is_plain = fields.little_endian<uint32_t>() == 0;  // The compression.
  ByteReader colours(file.substr(std::min(palette, file.size())));
  for (uint32_t grey = 0; is_plain && grey < 256; ++grey) {
    is_plain = colours.rest().size() >= 4 && (colours.little_endian<uint32_t>() & 0xffffff) == grey * 0x010101;
  }
  if (!is_plain) throw InvalidArgument("it is a BMP with a palette. Save it as a PNG.");
}

Tensor decode_pixels(const Operand<std::string>& bytes, int64_t channels) {
  const std::string_view file = bytes.values()[0];
  constexpr size_t png_depth_offset = 24;
  if (file.starts_with("\x89PNG") && file.size() > png_depth_offset && file[png_depth_offset] == 16) {
    return image::decode_image<uint16_t>(bytes, {.channels = channels}).tensor();
  }
  if (file.starts_with("BM")) check_plain_bitmap(file);
  if (!file.starts_with("GIF")) return image::decode_image(bytes, {.channels = channels}).tensor();
  const Operand<uint8_t> frames = image::decode_image(bytes);
  if (const int64_t count = frames.tensor().shape()[0]; count != 1) {
    throw InvalidArgument("it is an animation of {} frames. Save each as an image of its own.", count);
  }
  // The op gives a GIF three channels, so any other number comes by way of a PNG.
  const Operand<uint8_t> colour = frames[0];
  if (channels == 0 || channels == 3) return colour.tensor();
  return image::decode_png(image::encode_png(colour, {.compression = 0}), {.channels = channels}).tensor();
}

}  // namespace

Tensor read_images(std::span<const std::string> paths, const ModelTensor& input) {
  const int64_t channels = channels_of(input);
  const Tensor pixels =
      decode_each(paths, [&](const Operand<std::string>& bytes) { return decode_pixels(bytes, channels); });
  const Shape image = row_shape(pixels.shape());
  std::vector<Shape> shapes{image};
  if (image[2] == 1) shapes.insert(shapes.end(), {Shape{image[0], image[1]}, Shape{image.size()}});
  const std::optional<Shape> shape = first_fit(shapes, pixels.shape()[0], input.shape);
  if (!shape) {
    throw InvalidArgument(
        "{} is {} pixels high and {} wide, and input '{}' takes {}. Resize or crop it first, as the "
        "model's training images were.",
        describe_files(paths), image[0], image[1], input.key, input.shape);
  }
  print_note("{} is read as pixels {} from 0 to {}", describe_files(paths), *shape,
             pixels.dtype() == DType::uint8 ? 255 : 65535);
  return pixels.reshaped(*shape);
}

Tensor read_sounds(std::span<const std::string> paths, const ModelTensor& input) {
  std::optional<int32_t> rate;
  const Tensor samples = decode_each(paths, [&](const Operand<std::string>& bytes) {
    const auto [sound, sample_rate] = audio::decode_wav(bytes);
    if (rate && rate != sample_rate.item()) {
      throw InvalidArgument("its rate is {} Hz, and that of '{}' is {} Hz. Resample it.", sample_rate.item(), paths[0],
                            *rate);
    }
    rate = sample_rate.item();
    return sound.tensor();
  });
  const Shape sound = row_shape(samples.shape());
  std::vector<Shape> shapes{sound};
  if (sound[1] == 1) shapes.insert(shapes.begin(), Shape{sound[0]});
  const std::optional<Shape> shape = first_fit(shapes, samples.shape()[0], input.shape);
  if (!shape) {
    throw InvalidArgument(
        "{} has {} samples in each of {} channels, and input '{}' takes {}. Cut, pad or mix it down first.",
        describe_files(paths), sound[0], sound[1], input.key, input.shape);
  }
  print_note("{} is read as samples {} from -1 to 1, at its own rate of {} Hz", describe_files(paths), *shape, *rate);
  return samples.reshaped(*shape);
}

Tensor read_as_strings(std::span<const std::string> paths, const ModelTensor& input) {
  const int64_t count = std::ssize(paths);
  Tensor strings(DType::string, first_fit({Shape{}, Shape{1}}, count, input.shape).value_or(Shape{count}));
  std::ranges::transform(paths, strings.values<std::string>().begin(), read_file);
  print_note("{} is fed as it stands, as one string{}", describe_files(paths), count > 1 ? " for each file" : "");
  return strings;
}

}  // namespace runnel::cli
