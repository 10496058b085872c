#include "runnel/tensor/shape.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ostream>

namespace runnel {
namespace {

void check_rank(int64_t rank) {
  if (rank > max_rank) throw InvalidArgument("a shape has {} axes, and the limit is {}", rank, max_rank);
}

}  // namespace

Shape::Shape(std::span<const int64_t> dims) {
  check_rank(std::ssize(dims));
  dims_ = dims;
  if (std::ranges::any_of(dims, [](int64_t size) { return size < unknown; })) {
    throw InvalidArgument("shape {} has a negative size", dims_);
  }
}

Shape Shape::unknown_rank() {
  Shape shape;
  shape.has_rank_ = false;
  return shape;
}

Shape Shape::of_rank(int64_t rank) {
  check_rank(rank);
  return rank < 0 ? unknown_rank() : Shape(Dims(rank, unknown));
}

bool Shape::is_known() const { return has_rank_ && std::ranges::find(dims_, unknown) == dims_.end(); }

int64_t Shape::size_from_end(int64_t axis) const { return has_rank_ ? dims_[normalize_axis(axis, rank())] : unknown; }

Shape Shape::slice(int first, int last) const {
  if (first < 0 || first > last || last > rank()) {
    throw InvalidArgument("shape {} does not have axes {} up to {}", *this, first, last);
  }
  return Shape(std::span(begin() + first, begin() + last));
}

int64_t Shape::size() const {
  if (!has_rank_) return unknown;
  // Zeros are left out of the check, so that every stride of a valid shape fits too.
  int64_t product = 1;
  bool has_zero = false;
  bool has_unknown = false;
  for (const int64_t size : dims_) {
    has_zero |= size == 0;
    has_unknown |= size == unknown;
    if (size > 0 && __builtin_mul_overflow(product, size, &product)) {
      throw InvalidArgument("shape {} has too many elements to count in 63 bits", *this);
    }
  }
  if (has_zero) return 0;
  return has_unknown ? unknown : product;
}

bool Shape::compatible_with(const Shape& other) const {
  if (!has_rank_ || !other.has_rank_) return true;
  return std::ranges::equal(dims_, other.dims_,
                            [](int64_t a, int64_t b) { return a == b || a == unknown || b == unknown; });
}

std::string to_string(const Shape& shape) {
  if (!shape.has_rank()) return "?";
  std::string text;
  for (const int64_t size : shape) {
    text.append(text.empty() ? "" : ", ").append(size == unknown ? "?" : std::to_string(size));
  }
  return "[" + text + "]";
}

std::string to_string(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

std::ostream& operator<<(std::ostream& stream, const Shape& shape) { return stream << to_string(shape); }

Shape merge(const Shape& a, const Shape& b) {
  if (!a.compatible_with(b)) throw InvalidArgument("shapes {} and {} must be the same", a, b);
  if (!a.has_rank() || !b.has_rank()) return a.has_rank() ? a : b;
  Dims dims = a.dims();
  for (int axis = 0; axis < a.rank(); ++axis) dims[axis] = std::max(a[axis], b[axis]);
  return dims;
}

Shape relax(const Shape& a, const Shape& b) {
  if (!a.has_rank() || a.rank() != b.rank()) return Shape::unknown_rank();
  Dims dims = a.dims();
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a[axis] != b[axis]) dims[axis] = unknown;
  }
  return dims;
}

Shape broadcast(const Shape& a, const Shape& b) {
  if (!a.has_rank() || !b.has_rank()) return Shape::unknown_rank();
  const int rank = std::max(a.rank(), b.rank());
  Dims dims(rank);
  for (int back = 1; back <= rank; ++back) {
    const int64_t x = back <= a.rank() ? a[a.rank() - back] : 1;
    const int64_t y = back <= b.rank() ? b[b.rank() - back] : 1;
    if (x != y && x != 1 && y != 1 && x != unknown && y != unknown) {
      throw InvalidArgument("shapes {} and {} do not broadcast: sizes {} and {} must be equal, or one of them 1", a, b,
                            x, y);
    }
    dims[rank - back] = x == 1 || (x == unknown && y != 1) ? y : x;
  }
  return dims;
}

Shape concatenate(const Shape& a, const Shape& b) {
  if (!a.has_rank() || !b.has_rank()) return Shape::unknown_rank();
  Dims dims = a.dims();
  for (const int64_t size : b) dims.push_back(size);
  return dims;
}

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) throw InvalidArgument("axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Dims dense_strides(const Shape& shape) {
  Dims strides(shape.dims().size(), 1);
  for (int axis = shape.rank() - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

}  // namespace runnel
