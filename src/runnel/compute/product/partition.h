#pragma once

#include <algorithm>
#include <cstdint>

#include "runnel/base/memory.h"

namespace runnel {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

/// Cuts `total` items into `parts` ranges of nearly equal size, each of which starts at a multiple of `unit`.
class Partition {
 public:
  Partition() = default;
  /// There are fewer parts if there are too few units, and always at least one.
  Partition(int64_t total, int64_t unit, int64_t parts)
      : total_(total),
        unit_(unit),
        parts_(std::max<int64_t>(std::min(parts, ceil_div(total, unit)), 1)),
        units_each_(ceil_div(total, unit) / parts_),
        larger_parts_(ceil_div(total, unit) % parts_) {}

  int64_t parts() const { return parts_; }
  int64_t largest() const { return start(1); }
  Range operator[](int64_t part) const { return {start(part), start(part + 1)}; }

 private:
  int64_t start(int64_t part) const {
    return std::min(total_, (part * units_each_ + std::min(part, larger_parts_)) * unit_);
  }

  int64_t total_ = 0;
  int64_t unit_ = 1;
  int64_t parts_ = 1;
  int64_t units_each_ = 0;
  int64_t larger_parts_ = 0;
};

}  // namespace runnel
