#pragma once

// Decoders for image files. Each throws `InvalidArgument` for a file that is broken, or whose pixels would take more
// than 2 GiB. Where `channels` is 0, the file decides.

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

/// uint8 [height, width, channels].
Tensor decode_jpeg(std::string_view file, int64_t channels, const JpegOptions& options);
/// `dtype` is uint8 or uint16.
Tensor decode_png(std::string_view file, int64_t channels, DType dtype);
Tensor decode_bmp(std::string_view file, int64_t channels);
/// uint8 [frames, height, width, 3], each frame drawn over the one before.
Tensor decode_gif(std::string_view file, bool first_frame_only);

}  // namespace runnel
