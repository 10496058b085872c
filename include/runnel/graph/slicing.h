#pragma once

// NumPy's indexing, as one `StridedSlice`. `x[1:, ..., ::-1, None, i]` is written
// `x[{Slice{1}, ellipsis, Slice{.step = -1}, new_axis, i}]`.

#include <concepts>
#include <cstdint>
#include <optional>
#include <span>

#include "runnel/graph/operand.h"

namespace runnel {

/// A position along an axis: an integer, a scalar operand of integers, or nothing. A negative one counts from the end.
class SliceIndex {
 public:
  SliceIndex() = default;
  template <std::integral Integer>
  SliceIndex(Integer value) : value_(static_cast<int64_t>(value)) {}
  template <class T>
    requires(std::integral<T> || std::same_as<T, Any>)
  SliceIndex(const Operand<T>& operand) : operand_(operand), value_(0) {}

  bool is_given() const { return value_.has_value(); }
  /// Empty for an integer.
  const AnyOperand& operand() const { return operand_; }
  int64_t value_or(int64_t absent) const { return value_.value_or(absent); }

 private:
  AnyOperand operand_;
  std::optional<int64_t> value_;
};

/// Python's `start:stop:step`. `Slice{}` takes the whole axis.
struct Slice {
  SliceIndex start;
  SliceIndex stop;
  SliceIndex step;
};

/// The type of `new_axis` and `ellipsis`.
enum class AxisMarker { new_axis, ellipsis };
/// Adds an axis of size one.
inline constexpr AxisMarker new_axis = AxisMarker::new_axis;
/// Takes the whole of as many axes as the other subscripts leave.
inline constexpr AxisMarker ellipsis = AxisMarker::ellipsis;

/// One entry between the brackets. An index drops its axis.
class Subscript {
 public:
  enum class Kind { index, slice, new_axis, ellipsis };

  template <std::convertible_to<SliceIndex> Index>
  Subscript(const Index& index) : kind_(Kind::index), slice_{.start = index} {}
  Subscript(Slice slice) : kind_(Kind::slice), slice_(std::move(slice)) {}
  Subscript(AxisMarker marker) : kind_(marker == new_axis ? Kind::new_axis : Kind::ellipsis) {}

  Kind kind() const { return kind_; }
  const Slice& slice() const { return slice_; }

 private:
  Kind kind_;
  Slice slice_;
};

/// `operand[{...}]`, for subscripts that are put together at run time.
AnyOperand subscripted(const AnyOperand& operand, std::span<const Subscript> subscripts);

}  // namespace runnel
