#include <algorithm>
#include <array>
#include <limits>

#include "runnel/base/memory.h"
#include "runnel/cuda/epilogue.h"
#include "runnel/cuda/tiled_product.h"

namespace runnel::cuda {
namespace {

/// The costs are in microseconds, fitted to the layers of ResNet-50 and of small networks on an H100.
struct Candidate {
  Tiling tiling;
  /// What a multiprocessor spends on one slice of a block, and on starting and storing the block.
  double slice;
  double block;
  /// The wait for a slice, which the blocks that are resident together share.
  double latency;
};

constexpr std::array candidates{
    Candidate{{128, 128, 8, 8, 8}, 0.69, 2.36, 0.22},   Candidate{{128, 128, 16, 8, 8}, 1.40, 2.32, 0.34},
    Candidate{{128, 64, 16, 8, 4}, 0.72, 0.96, 0.26},   Candidate{{64, 64, 32, 8, 4, 2}, 0.79, 0.85, 0.25},
    Candidate{{128, 32, 16, 8, 4}, 0.41, 0.47, 0.22},   Candidate{{64, 64, 16, 4, 4}, 0.47, 0.42, 0.17},
    Candidate{{64, 32, 32, 4, 4, 2}, 0.51, 0.52, 0.22}, Candidate{{16, 32, 64, 4, 4, 8}, 0.32, 0.23, 0.28},
};
constexpr double cost_of_summing = 1.08;
constexpr double cost_of_each_partial_sum = 0.66e-6;

double microseconds(const TiledProduct& product, const Candidate& candidate, int parts, const Queue& queue) {
  const Tiling& tiling = candidate.tiling;
  const int64_t tiles = product.batch * ceil_div(product.m, tiling.rows) * ceil_div(product.n, tiling.columns);
  const int64_t blocks = ceil_div(tiles * parts, queue.multiprocessors);
  const auto rounds = static_cast<double>(ceil_div(blocks, tiling.resident_blocks()));
  const auto slices = static_cast<double>(ceil_div(ceil_div(product.k, parts), tiling.depth));
  const double summing =
      cost_of_summing + cost_of_each_partial_sum * static_cast<double>(product.m * product.n * parts);
  return static_cast<double>(blocks) * (slices * candidate.slice + candidate.block) +
         rounds * slices * candidate.latency + (parts == 1 ? 0 : summing);
}

}  // namespace

std::vector<Tiling> known_tilings() {
  std::vector<Tiling> tilings(candidates.size());
  std::ranges::transform(candidates, tilings.begin(), &Candidate::tiling);
  return tilings;
}

Tiling choose_tiling(const TiledProduct& product, const Queue& queue) {
  const int most = is_empty(product.epilogue) ? 4 * queue.multiprocessors : max_parts_with_epilogue;
  const int max_parts = product.batch > 1 ? 1 : most;
  Tiling best{.microseconds = std::numeric_limits<double>::infinity()};
  for (const Candidate& candidate : candidates) {
    for (int parts = 1; parts <= std::min<int64_t>(max_parts, ceil_div(product.k, candidate.tiling.depth)); ++parts) {
      const double time = microseconds(product, candidate, parts, queue);
      if (time >= best.microseconds) continue;
      best = candidate.tiling;
      best.parts = parts;
      best.microseconds = time;
    }
  }
  return best;
}

}  // namespace runnel::cuda
