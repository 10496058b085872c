#pragma once

// Float32 products as one generated kernel, with the epilogue in its store. A convolution is such a product, whose
// first factor is gathered from the image as it is loaded.

#include <optional>
#include <string>
#include <vector>

#include "runnel/cuda/kernel.h"

namespace runnel::cuda {

struct TiledProduct {
  struct Factor {
    /// The body of a function of `data`, `outer` and `k` that gives a `Pack` of neighbouring elements. `outer` is the
    /// output's row for the first factor, and its column for the second.
    std::string fetch;
    /// Whether neighbours in memory differ in `k`, and how many of them there are in a pack.
    bool runs_along_k = false;
    int lanes = 1;
    int64_t batch_stride = 0;
  };

  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Factor a;
  Factor b;
  /// What the two `fetch` bodies need.
  std::string definitions;
  Epilogue epilogue;
  int64_t batch = 1;
};

/// These give nothing for what is not a float32 product of arrays that 32 bits can index.
std::optional<TiledProduct> as_tiled(const MatMul& product);
std::optional<TiledProduct> as_tiled(const Conv& conv);

/// An epilogue reads each part as an input of its own.
inline constexpr int max_parts_with_epilogue = 32;

struct Tiling {
  /// A block's share of the output, and how much of `k` it holds at a time.
  int rows;
  int columns;
  int depth;
  /// A thread's share.
  int thread_rows;
  int thread_columns;
  /// How many sets of threads in a block, and how many blocks, share the sum over `k`.
  int teams = 1;
  int parts = 1;
  /// An estimate, for choosing between methods.
  double microseconds = 0;

  int threads() const { return rows / thread_rows * (columns / thread_columns) * teams; }
  /// With 128 registers for each thread, a multiprocessor holds this many.
  int resident_blocks() const { return 512 / threads(); }
};

/// Those that `choose_tiling` picks from.
std::vector<Tiling> known_tilings();
/// It depends on the shape and the card alone, so a result can be repeated.
Tiling choose_tiling(const TiledProduct& product, const Queue& queue);

Step generate(const TiledProduct& product, const Tiling& tiling, const Queue& queue);

}  // namespace runnel::cuda
