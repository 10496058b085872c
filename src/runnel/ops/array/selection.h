#pragma once

// Which elements a slice picks.

#include <cstdint>
#include <optional>

#include "runnel/compute/primitive.h"
#include "runnel/graph/attrs.h"

namespace runnel {

/// Evenly spaced indices along each axis of an array.
class Selection {
 public:
  /// Describes the array's next axis.
  void add_axis(int64_t start, int64_t step, int64_t size);

  /// Has the array's rank.
  Shape shape() const { return sizes_; }
  /// Where the selected elements lie in a dense array. It needs every start.
  Strided layout(const Shape& array) const;

 private:
  Dims starts_;
  Dims steps_;
  Dims sizes_;
};

/// `size` elements from `begin` on, where a size of -1 is the rest of the axis. Throws if they are not all in `input`.
Selection select_block(const Shape& input, const Dims& begin, const Dims& size);

/// Bit `i` of each says how to read entry `i` of a strided slice.
struct SliceMasks {
  explicit SliceMasks(const Attrs& attrs);

  /// Whether the result's shape depends on where any of the first `count` entries begins or ends.
  bool shape_needs_bounds(int64_t count) const;

  uint64_t begin;
  uint64_t end;
  uint64_t ellipsis;
  uint64_t new_axis;
  uint64_t shrink;
};

/// The entries of a strided slice. Each list that is known has `count` of them.
struct SliceEntries {
  int64_t count = 0;
  std::optional<Dims> begin;
  std::optional<Dims> end;
  std::optional<Dims> strides;
};

struct StridedSelection {
  Selection selection;
  Dims result;  // The selection's sizes, with the new axes and without the shrunk ones.
};

/// NumPy's basic indexing of `input`, whose rank is known. Sizes that depend on something unknown are unknown.
StridedSelection select_strided(const Shape& input, const SliceEntries& entries, const SliceMasks& masks);

}  // namespace runnel
