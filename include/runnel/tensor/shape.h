#pragma once

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <span>
#include <string>
#include <vector>

#include "runnel/base/error.h"
#include "runnel/base/small_vector.h"

namespace runnel {

/// One number for each axis: sizes, strides or indices.
using Dims = SmallVector<int64_t, 5>;

/// A size, or a rank, that is not known until the graph runs.
inline constexpr int64_t unknown = -1;
inline constexpr int max_rank = 254;

/// The sizes of a tensor's axes. In a graph some sizes, or the rank itself, may be `unknown`.
class Shape {
 public:
  /// A scalar's.
  Shape() = default;
  /// These throw `InvalidArgument` for a size below -1 or a rank above `max_rank`.
  Shape(std::initializer_list<int64_t> dims) : Shape(std::span(dims.begin(), dims.size())) {}
  Shape(const Dims& dims) : Shape(std::span<const int64_t>(dims)) {}
  Shape(const std::vector<int64_t>& dims) : Shape(std::span(dims)) {}
  explicit Shape(std::span<const int64_t> dims);

  static Shape unknown_rank();
  /// `rank` unknown sizes, or an unknown rank if `rank` is `unknown`.
  static Shape of_rank(int64_t rank);

  bool has_rank() const { return has_rank_; }
  int rank() const { return has_rank_ ? static_cast<int>(dims_.size()) : static_cast<int>(unknown); }
  bool is_scalar() const { return has_rank_ && dims_.empty(); }
  /// Whether the rank and every size are known.
  bool is_known() const;

  /// Empty when the rank is unknown.
  const Dims& dims() const { return dims_; }
  const int64_t* begin() const { return dims_.begin(); }
  const int64_t* end() const { return dims_.end(); }
  /// A negative axis counts from the end. Gives `unknown` when the rank is, and throws for an axis out of range.
  int64_t operator[](int64_t axis) const {
    return axis >= 0 && axis < std::ssize(dims_) ? dims_[axis] : size_from_end(axis);
  }
  /// The sizes of the axes from `first` up to but not including `last`. The rank must be known.
  Shape slice(int first, int last) const;

  /// The number of elements, or `unknown`. Throws `InvalidArgument` if it does not fit 63 bits.
  int64_t size() const;

  /// Whether some tensor could have both shapes.
  bool compatible_with(const Shape& other) const;

  friend bool operator==(const Shape&, const Shape&) = default;

 private:
  int64_t size_from_end(int64_t axis) const;

  Dims dims_;
  bool has_rank_ = true;
};

/// "[2, ?]", or "?" for an unknown rank.
std::string to_string(const Shape& shape);
std::string to_string(const Dims& dims);
std::ostream& operator<<(std::ostream& stream, const Shape& shape);

/// All that two descriptions of one tensor say. Throws `InvalidArgument` if they disagree.
Shape merge(const Shape& a, const Shape& b);
/// What holds for a tensor that has one shape or the other.
Shape relax(const Shape& a, const Shape& b);
/// NumPy's broadcasting. Throws `InvalidArgument` if the shapes do not allow it.
Shape broadcast(const Shape& a, const Shape& b);
/// The axes of `a` and then those of `b`.
Shape concatenate(const Shape& a, const Shape& b);

/// `axis` as an index from the front. Throws `InvalidArgument` unless it is in [-rank, rank).
int normalize_axis(int64_t axis, int rank);
/// Row-major strides, in elements.
Dims dense_strides(const Shape& shape);

}  // namespace runnel

template <>
struct fmt::formatter<runnel::Shape> : runnel::ToStringFormatter {};
template <>
struct fmt::formatter<runnel::Dims> : runnel::ToStringFormatter {};
