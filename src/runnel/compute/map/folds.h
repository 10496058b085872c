#pragma once

// Combining rows into the totals that a list names, and the SIMD loops of reductions.

#include <cstdint>
#include <span>

#include "runnel/compute/map/loops.h"

namespace runnel::map {

/// Which rows of a matrix go into which rows of the totals. Both are dense, and have `columns` columns.
struct Placement {
  std::span<const int64_t> places;
  /// The matrix's row for each place. Without them the rows are taken in order.
  const int64_t* sources = nullptr;
  int64_t columns = 0;
  /// Only the places from `first` up to but not including `last` are served.
  int64_t first = 0;
  int64_t last = INT64_MAX;

  /// Calls `visit(place, source)` for each, in order.
  template <class Visit>
  [[gnu::always_inline]] void for_each(const Visit& visit) const {
    const Placement own = *this;  // No store can change this one.
    for (int64_t i = 0; i < std::ssize(own.places); ++i) {
      const int64_t place = own.places[i];
      if (place >= own.first && place < own.last) visit(place, own.sources ? own.sources[i] : i);
    }
  }
};

struct VectorFolds {
  Folds dense;
  void (*into_places)(void* totals, const void* matrix, const Placement& placement) = nullptr;
};
/// Those of the instruction set in force, or nulls.
VectorFolds vector_folds(ScalarOp op, DType dtype);

/// Combines rows into totals, which hold something already. It takes whatever `find_loop` takes.
class PlacedFold {
 public:
  PlacedFold(ScalarOp op, DType dtype);

  void operator()(void* totals, const void* matrix, const Placement& placement) const;

 private:
  decltype(VectorFolds::into_places) all_rows_;
  Loop one_row_;
  int64_t width_;
};

}  // namespace runnel::map
