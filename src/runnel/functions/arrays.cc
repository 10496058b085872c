#include "runnel/functions/arrays.h"

#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"

namespace runnel {
namespace {

AnyOperand filled(Scope scope, const Literal& shape, const Tensor& element) {
  const AnyOperand value = scope.environment().constant(element);
  return fill(operand_beside(shape, value), value);
}

}  // namespace

AnyOperand zeros(Scope scope, const Literal& shape, DType dtype) {
  return composite(scope, "zeros", [&] { return filled(scope, shape, Tensor::zeros(dtype, {})); });
}

AnyOperand ones(Scope scope, const Literal& shape, DType dtype) {
  const Tensor one = dtype == DType::boolean ? scalar(true) : to_tensor(1, dtype);
  return composite(scope, "ones", [&] { return filled(scope, shape, one); });
}

AnyOperand detail::stack(const Literal& values, int64_t axis) { return pack(values, {.axis = axis}); }

std::vector<AnyOperand> detail::unstack(const AnyOperand& x, int64_t axis) {
  const int64_t count = x.shape()[axis];
  if (count == unknown) {
    throw InvalidArgument("unstack needs to know the size of axis {} of {}. Give it one with ensure_shape.", axis, x);
  }
  return unpack(x, {.num = count, .axis = axis});
}

std::vector<AnyOperand> detail::split_evenly(const AnyOperand& x, int64_t count, int64_t axis) {
  return split(axis, x, {.num_split = count});
}

std::vector<AnyOperand> detail::split_by_sizes(const AnyOperand& x, const Literal& sizes, int64_t axis) {
  const AnyOperand listed = [&] {
    const HoldExactName hold(x.scope());
    return operand_beside(sizes, x);
  }();
  if (listed.shape().rank() != 1 || !listed.shape().is_known()) {
    throw InvalidArgument("the sizes of the pieces must be a vector of known length, not {}", listed);
  }
  return split_v(x, listed, axis, {.num_split = listed.shape()[0]});
}

AnyOperand detail::reverse_axes(const AnyOperand& x) {
  return composite(x.scope(), "transpose", [&] { return transpose(x, all_axes(x)[Slice{.step = -1}]); });
}

AnyOperand detail::matrix_transpose(const AnyOperand& x) {
  if (x.shape().has_rank() && x.shape().rank() < 2) {
    throw InvalidArgument("matrix_transpose needs two or more axes, not {}", x.shape());
  }
  return composite(x.scope(), "matrix_transpose", [&] {
    const AnyOperand axes = all_axes(x);
    return transpose(x, concat({axes[Slice{.stop = -2}], axes[Slice{-1, -3, -1}]}, 0));
  });
}

AnyOperand detail::one_hot(const AnyOperand& indices, const Literal& depth, DType dtype, int64_t axis) {
  return composite(indices.scope(), "one_hot", [&] {
    const Scope scope = indices.scope();
    return runnel::one_hot(indices, converted_beside(depth, DType::int32, indices), ones(scope, Shape(), dtype),
                           zeros(scope, Shape(), dtype), {.axis = axis});
  });
}

std::vector<AnyOperand> mesh_grid(std::span<const AnyOperand> vectors, GridIndexing indexing) {
  if (vectors.empty()) return {};
  const NameScope name(vectors[0].scope(), "mesh_grid");
  const size_t count = vectors.size();
  const auto axis_of = [&](size_t i) { return indexing == GridIndexing::xy && count > 1 && i < 2 ? 1 - i : i; };
  std::vector<Operand<int32_t>> sizes(count);
  for (size_t i = 0; i < count; ++i) sizes[axis_of(i)] = size(vectors[i]);
  const Operand<int32_t> grid = pack(sizes);
  std::vector<AnyOperand> coordinates;
  for (size_t i = 0; i < count; ++i) {
    std::vector<int32_t> line(count, 1);
    line[axis_of(i)] = -1;
    coordinates.push_back(broadcast_to(reshape(vectors[i], line), grid));
  }
  return coordinates;
}

BlockPadding space_to_batch_padding(const AnyOperand& sizes, const Literal& block_shape, const Literal& base_paddings) {
  const NameScope name(sizes.scope(), "space_to_batch_padding");
  const AnyOperand base = converted_beside(base_paddings, DType::int32, sizes);
  const AnyOperand padded = base.valid() ? cast<int32_t>(sizes) + math::sum(base, 1) : AnyOperand(cast<int32_t>(sizes));
  const AnyOperand extra = math::floor_mod(-padded, converted_beside(block_shape, DType::int32, sizes));
  const Operand<int32_t> crops = stack({zeros_like(extra), extra}, 1).as<int32_t>();
  return {base.valid() ? base + crops : crops, crops};
}

}  // namespace runnel
