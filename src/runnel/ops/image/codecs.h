#pragma once

// Reading and writing image files. Each decoder throws `InvalidArgument` for a file that is broken, or whose pixels
// would take more than 2 GiB. Where `channels` is 0, the file decides.

#include <string>
#include <string_view>

#include "runnel/tensor/tensor.h"

namespace runnel {

struct JpegOptions {
  int64_t ratio = 1;  // Shrinks each side by 1, 2, 4 or 8.
  bool fancy_upscaling = true;
  bool accurate_dct = false;
  bool recovers_truncated = false;
  /// The share of the rows that a broken file must yield. The rest are black.
  float acceptable_fraction = 1;
};

/// Throws unless `window`, which is a top, left, height and width, has some pixels and lies in an image of `shape`.
void check_crop_window(const Dims& window, const Shape& shape);

/// uint8 [height, width, channels]. Given a `window`, it decodes little more than that, and moves the window to its
/// place in the result.
Tensor decode_jpeg(std::string_view file, int64_t channels, const JpegOptions& options, Dims* window = nullptr);
/// `dtype` is uint8 or uint16.
Tensor decode_png(std::string_view file, int64_t channels, DType dtype);
Tensor decode_bmp(std::string_view file, int64_t channels);
/// uint8 [frames, height, width, 3], each frame drawn over the one before.
Tensor decode_gif(std::string_view file, bool first_frame_only);

/// Height, width and channels, from the header alone.
Shape jpeg_shape(std::string_view file);

struct JpegSettings {
  int quality = 95;
  bool progressive = false;
  bool optimizes_size = false;
  bool halves_chroma = true;
  enum class Unit : uint8_t { inch = 1, centimetre = 2 } density_unit = Unit::inch;  // JFIF's numbers.
  uint16_t x_density = 300;
  uint16_t y_density = 300;
  std::string xmp_metadata;
};

/// `image` is uint8 [height, width, 1 or 3].
std::string encode_jpeg(const Tensor& image, const JpegSettings& settings);
/// `image` is uint8 or uint16 [height, width, 1 to 4]. `compression` is zlib's level, or -1 for its default.
std::string encode_png(const Tensor& image, int compression);

}  // namespace runnel
