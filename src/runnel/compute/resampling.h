#pragma once

// The inner loops of resizing images, in float.

#include <cstdint>
#include <span>
#include <vector>

namespace runnel {

/// The neighbouring pixels of a source that make one of the result.
struct PixelSpan {
  int64_t first = 0;
  int64_t count = 0;
  const float* weights = nullptr;
};

/// Makes rows of pixels from other rows. Where a pixel does not fill a vector, one load holds the sources of several,
/// and a shuffle brings them to the lanes of their results.
class RowResampler {
 public:
  enum class Method : uint8_t {
    weighted_sum,
    /// From the first of one or two pixels towards the last, by a single weight. Equal pixels give exactly their value.
    interpolation,
  };
  /// How many elements past its last pixel a source must have, whatever they hold.
  static constexpr int64_t slack = 32;

  /// The elements of the result from `result` on, which come from those of the source near `source`.
  struct Piece {
    int64_t source;
    int64_t result;
    int64_t taps;
  };
  struct Plan {
    int64_t channels;
    int64_t result_size;
    /// If there are no `lanes`, each piece is a pixel, and has one weight for each tap. Otherwise each has a vector of
    /// weights for each tap, and two in `lanes`: the place of each lane's first source, and its own number of taps.
    std::vector<Piece> pieces;
    std::vector<float> weights;
    std::vector<int32_t> lanes;
  };
  using Loop = void (*)(const Plan& plan, const float* source, float* result);

  RowResampler(std::span<const PixelSpan> pixels, int64_t channels, Method method);

  void operator()(const float* source, float* result) const { loop_(plan_, source, result); }

 private:
  Plan plan_;
  Loop loop_;
};

/// A position between two rows or columns of an image, as offsets in elements.
struct Sample {
  int64_t lower = 0;
  int64_t upper = 0;
  float share = 0;  // Of `upper`.
  bool is_inside = true;
};

/// Makes a row of pixels, each from the four around it in `image`, which is as long as may be read. It needs no plan
/// and reads no other pixels, but fills only four lanes.
void blend_pixels(std::span<const float> image, const Sample& y, std::span<const Sample> columns,
                  std::span<float> result);
void blend_pixels(std::span<const uint8_t> image, const Sample& y, std::span<const Sample> columns,
                  std::span<float> result);

/// Sets `result` to `from + (to - from) * share`.
void interpolate_rows(const float* from, const float* to, float share, std::span<float> result);

}  // namespace runnel
