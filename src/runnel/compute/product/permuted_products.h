#pragma once

// Many small products of float or double, with the lanes of a vector on consecutive results.
//
// The factors of one term of those results lie within a vector's length of each other, on either side. So a term is
// two loads, two permutations and a multiply-add, however narrow the matrices are, and nothing is packed.

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "runnel/base/memory.h"
#include "runnel/compute/primitive.h"

namespace runnel {

template <class T>
class PermutedProducts {
 public:
  using Index = std::conditional_t<sizeof(T) == sizeof(int32_t), int32_t, int64_t>;
  /// Pieces are done this many at a time, which spreads the cost of a loop over a few terms.
  static constexpr int64_t pieces_at_once = 4;
  /// One in each side.
  using Places = std::array<int64_t, 2>;

  /// Consecutive results that share a vector.
  struct Piece {
    /// For each side and lane, how far the factor is from the side's offset.
    alignas(cache_line_bytes) std::array<std::array<Index, cache_line_bytes / sizeof(T)>, 2> lanes{};
    Places offsets{};
    int64_t size = 0;
  };
  struct Side {
    int64_t size;
    int64_t stride;  // From one matrix to the next.
    int64_t step;    // From one term to the next.
    int64_t width;   // The factors of a term: rows on the left, and columns on the right.
    int64_t across;  // From one of those to the next.
  };
  struct Plan {
    std::array<Side, 2> sides;
    int64_t terms;
    /// The pieces cover this many products. The last few may be empty.
    int64_t group = 1;
    std::vector<Piece> pieces;
  };

  /// It ignores the batch and the epilogue. Each stride is the size of that side's matrices, or zero if it has only
  /// one.
  PermutedProducts(const MatMul& product, int64_t a_stride, int64_t b_stride);

  /// For each product, if every lane were used. It spares planning for a shape that cannot gain.
  static double least_cycles(const MatMul& p, int64_t lanes) {
    return static_cast<double>(p.m * p.n * piece_cycles(p.k)) / static_cast<double>(lanes);
  }
  /// For each product of a run of `length`.
  double cycles(int64_t length) const;
  void operator()(const T* a, const T* b, T* results, int64_t count) const;

 private:
  static int64_t piece_cycles(int64_t terms) { return 2 * (terms + 1); }
  void copy_side(int side, const T* from, int64_t count, T* to) const;
  void repeat_group(int64_t times);
  void add_piece(std::span<const Places>& factors);

  void (*kernel_)(const Plan& plan, const T* a, const T* b, T* results, int64_t groups);
  int64_t lanes_;
  int64_t result_size_;
  std::array<Side, 2> given_;
  Plan plan_;
};

}  // namespace runnel
