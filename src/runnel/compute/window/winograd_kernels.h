#pragma once

// The transforms of Winograd's F(m x m, 3 x 3), which are compiled for each instruction set.
//
// A tile of m x m outputs is Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A, for a filter g and a patch d of (m + 2)² inputs. The product ⊙
// has one multiplication for each of (m + 2)² points, and summed over channels it is one matrix product for each.

#include <cstdint>

#include "runnel/compute/product/block.h"

namespace runnel {

/// A square of pixels in an array, of which only some rows and columns may exist.
struct Patch {
  int64_t corner = 0;  // The offset of its first pixel, whether that exists or not.
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  Range rows;
  Range columns;
};

/// The channels of each point are padded to whole vectors, and those of each pixel are not.
struct WinogradKernels {
  /// Transforms a patch, with zeros for the pixels that it lacks, into points that are `point_stride` apart, in
  /// column-major order.
  using Expand = void(const float* from, const Patch& patch, int64_t channels, float* to, int64_t point_stride);
  /// The reverse. It stores the pixels that exist, and returns whether all sums were finite.
  using Reduce = bool(const float* from, int64_t point_stride, int64_t channels, const Target<float>& to,
                      const Patch& patch);

  int64_t tile;            // m
  Expand* input;           // Bᵀ d B
  Expand* filter;          // G g Gᵀ
  Reduce* output;          // Aᵀ s A
  Expand* upstream;        // A dy Aᵀ, the adjoint of `output`
  Reduce* filter_adjoint;  // Gᵀ s G

  int64_t points() const { return (tile + 2) * (tile + 2); }
};

/// Those of the instruction set that is in force, for a `tile` of 2 or 4.
const WinogradKernels& winograd_kernels(int64_t tile);

}  // namespace runnel
