#include "runnel/graph/slicing.h"

#include <algorithm>
#include <array>
#include <utility>

#include "runnel/api/core.h"
#include "runnel/api/dtypes.h"
#include "runnel/graph/scope.h"

namespace runnel {
namespace {

// StridedSlice's kernel keeps its masks in 32 bits, and adds an ellipsis of its own.
constexpr size_t max_subscripts = 31;

std::array<const SliceIndex*, 3> parts_of(const Subscript& subscript) {
  return {&subscript.slice().start, &subscript.slice().stop, &subscript.slice().step};
}

/// Checks the operands among the indices, and gives the narrowest type that holds every index.
DType index_dtype(std::span<const Subscript> subscripts) {
  bool is_wide = false;
  for (const Subscript& subscript : subscripts) {
    for (const SliceIndex* index : parts_of(subscript)) {
      const AnyOperand& operand = index->operand();
      if (operand.valid() && (!integers.contains(operand.dtype()) || !operand.shape().compatible_with({}))) {
        throw InvalidArgument("a subscript must be one integer, and {} is not. To pick several, use gather.", operand);
      }
      is_wide |= operand.valid() ? operand.dtype() != DType::int32
                                 : index->value_or(0) >= INT32_MAX || index->value_or(0) < INT32_MIN;
    }
  }
  return is_wide ? DType::int64 : DType::int32;
}

/// One of StridedSlice's three vectors.
AnyOperand index_vector(Scope scope, std::span<const SliceIndex> indices, int64_t absent, DType dtype) {
  std::vector<AnyOperand> operands;
  operands.reserve(indices.size());  // The literals point into it.
  std::vector<Literal> entries;
  for (const SliceIndex& index : indices) {
    const AnyOperand& operand = index.operand();
    if (operand.valid()) {
      entries.emplace_back(
          operands.emplace_back(operand.dtype() == dtype ? operand : cast<Any>(operand, {.dst_t = dtype})));
    } else {
      entries.emplace_back(index.value_or(absent));
    }
  }
  return detail::to_operand(entries, dtype, &scope.environment());
}

/// Where the slice of a single index stops. The op ignores it, but other readers of a graph expect the next index.
SliceIndex after(const SliceIndex& index) {
  return index.operand().valid() || index.value_or(0) == INT64_MAX ? index : SliceIndex(index.value_or(0) + 1);
}

}  // namespace

AnyOperand subscripted(const AnyOperand& operand, std::span<const Subscript> subscripts) {
  using Kind = Subscript::Kind;
  if (subscripts.size() > max_subscripts) {
    throw InvalidArgument("{} subscripts are more than the {} that a slice can have", subscripts.size(),
                          max_subscripts);
  }
  StridedSliceAttrs masks;
  std::vector<SliceIndex> starts;
  std::vector<SliceIndex> stops;
  std::vector<SliceIndex> steps;
  for (const Subscript& subscript : subscripts) {
    const int64_t bit = int64_t{1} << starts.size();
    const Slice& bounds = subscript.slice();
    if (subscript.kind() == Kind::index) masks.shrink_axis_mask |= bit;
    if (subscript.kind() == Kind::new_axis) masks.new_axis_mask |= bit;
    if (subscript.kind() == Kind::ellipsis) masks.ellipsis_mask |= bit;
    if (subscript.kind() == Kind::slice && !bounds.start.is_given()) masks.begin_mask |= bit;
    if (subscript.kind() == Kind::slice && !bounds.stop.is_given()) masks.end_mask |= bit;
    starts.push_back(bounds.start);
    stops.push_back(subscript.kind() == Kind::index ? after(bounds.start) : bounds.stop);
    steps.push_back(bounds.step);
  }
  const auto [begin, end, strides] = [&] {
    const Scope scope = operand.scope();
    const HoldExactName hold(scope);
    const DType dtype = index_dtype(subscripts);
    return std::array{index_vector(scope, starts, 0, dtype), index_vector(scope, stops, 0, dtype),
                      index_vector(scope, steps, 1, dtype)};
  }();
  return strided_slice(operand, begin, end, strides, masks);
}

AnyOperand AnyOperand::operator[](const Subscript& subscript) const { return subscripted(*this, {&subscript, 1}); }

AnyOperand AnyOperand::operator[](std::initializer_list<Subscript> subscripts) const {
  return subscripted(*this, {subscripts.begin(), subscripts.size()});
}

}  // namespace runnel
