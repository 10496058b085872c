#pragma once

#include <span>
#include <string>
#include <vector>

#include "runnel/ops/data/source.h"

namespace runnel::datasets {

/// Adds to `element` a view of one row of each component.
void take_row(const Element& batch, int64_t row, Element& element);

/// A batch with no rows. Each size that `shape` leaves unknown is 0, and so is the first.
Tensor empty_batch(DType dtype, const Shape& shape);

/// Makes a batch of elements as they come, so that each is copied while it is still in the cache.
class Stacker {
 public:
  /// It expects up to `limit` elements, and takes memory only as they come.
  explicit Stacker(int64_t limit) : limit_(limit) {}

  int64_t count() const { return count_; }
  /// It takes the strings that nothing else can see.
  void add(Element& element);
  /// Adds what `make` fills an empty element with, unless it returns false.
  template <class Make>
  bool add_if(const Make& make) {
    spare_.clear();
    if (!make(spare_)) return false;
    add(spare_);
    return true;
  }
  /// Has `write` fill a row of the batch's tensors. Every element must be like `sample`.
  void add_in_place(const Element& sample, FunctionRef<void(std::span<Tensor> batch, int64_t row)> write);
  /// Throws `InvalidArgument` if the elements' types or shapes differed. There must have been one.
  Element finish();

 private:
  void grow(const Element& first);
  bool fits(const Element& element);

  int64_t limit_;
  int64_t count_ = 0;
  int64_t capacity_ = 0;
  std::vector<Shape> shapes_;
  Element batch_;
  Element spare_;
  std::string mismatch_;
};

}  // namespace runnel::datasets
