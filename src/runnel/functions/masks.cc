#include "runnel/functions/masks.h"

#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"

namespace runnel {

AnyOperand detail::sequence_mask(const AnyOperand& lengths, const Literal* max_length, DType dtype) {
  if (!integers.contains(lengths.dtype())) throw InvalidArgument("sequence lengths must be integers, not {}", lengths);
  return composite(lengths.scope(), "sequence_mask", [&] {
    const AnyOperand wide = lengths.dtype() == DType::int32 ? lengths : cast_to(lengths, DType::int64);
    const AnyOperand width =
        max_length ? converted_beside(*max_length, wide.dtype(), wide) : math::maximum(math::reduce_max(wide), 0);
    return cast_to(math::range(0, width, 1) < expand_dims(wide, -1), dtype);
  });
}

AnyOperand detail::boolean_mask(const AnyOperand& x, const Literal& mask, int64_t axis) {
  return composite(x.scope(), "boolean_mask", [&]() -> AnyOperand {
    const AnyOperand chosen = to_operand(mask, DType::boolean, &x.environment());
    const int mask_rank = known_rank(chosen, "boolean_mask");
    const int first = axis < 0 ? normalize_axis(axis, known_rank(x, "boolean_mask")) : static_cast<int>(axis);
    const int last = first + mask_rank;
    const Shape& known = x.shape();
    if (mask_rank == 0 ||
        (known.has_rank() && (last > known.rank() || !known.slice(first, last).compatible_with(chosen.shape())))) {
      throw InvalidArgument("a mask of shape {} must match one or more axes of {}, from axis {} on", chosen.shape(),
                            known, axis);
    }
    const Operand<int32_t> sizes = shape(x);
    const Operand<int32_t> masked = sizes[Slice{first, last}];
    // Each reshape fails in a run whose mask has another size than those axes.
    const AnyOperand flat =
        reshape(x, concat({sizes[Slice{0, first}], expand_dims(size(chosen), 0), sizes[Slice{last}]}, 0));
    const AnyOperand places = where(reshape(chosen, {math::prod(masked, 0)}));
    return gather(flat, places[{Slice{}, 0}], first);
  });
}

IndexedSlices without_rows(const IndexedSlices& slices, const Literal& rows) {
  const NameScope name(slices.values.scope(), "without_rows");
  const auto [kept, places] = list_diff(slices.indices, converted_beside(rows, slices.indices.dtype(), slices.indices));
  return {gather(slices.values, places), kept, slices.dense_shape};
}

}  // namespace runnel
