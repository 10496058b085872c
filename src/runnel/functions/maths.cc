#include "runnel/functions/maths.h"

#include <algorithm>

#include "runnel/functions/composing.h"
#include "runnel/graph/known_value.h"
#include "runnel/graph/operators.h"

namespace runnel {
namespace {

Operand<int64_t> ones_where_nonzero(const AnyOperand& x) { return cast<int64_t>(x != Tensor::zeros(x.dtype(), {})); }

/// One side of a `tensor_dot`.
struct Factor {
  Factor(const AnyOperand& x, const Literal& given_axes) : x(x) {
    const AnyOperand listed = reshape(converted_beside(given_axes, DType::int32, x), {-1});
    if (const Tensor* known = known_value(listed); known && x.shape().has_rank()) {
      sort_known_axes(known->as_indices());
    } else {
      summed = math::select(listed < 0, listed + rank(x), listed);
      kept = list_diff(detail::all_axes(x), summed).out;
    }
  }

  void sort_known_axes(const Dims& listed) {
    std::vector<int32_t> summed_axes;
    std::vector<int32_t> kept_axes;
    Dims summed_sizes;
    Dims kept_sizes;
    for (const int64_t axis : listed) {
      summed_axes.push_back(normalize_axis(axis, x.shape().rank()));
      summed_sizes.push_back(x.shape()[axis]);
    }
    for (int axis = 0; axis < x.shape().rank(); ++axis) {
      if (std::ranges::count(summed_axes, axis) > 0) continue;
      kept_axes.push_back(axis);
      kept_sizes.push_back(x.shape()[axis]);
    }
    summed = constant(x.scope(), summed_axes);
    kept = constant(x.scope(), kept_axes);
    summed_shape = summed_sizes;
    kept_shape = kept_sizes;
  }

  AnyOperand sizes(const AnyOperand& axes) const { return gather(shape(x), axes); }

  AnyOperand as_matrix(const AnyOperand& rows, const AnyOperand& columns) const {
    return reshape(transpose(x, concat({rows, columns}, 0)),
                   {math::prod(sizes(rows), 0), math::prod(sizes(columns), 0)});
  }

  AnyOperand x;
  AnyOperand summed;
  AnyOperand kept;
  Shape summed_shape = Shape::unknown_rank();
  Shape kept_shape = Shape::unknown_rank();
};

}  // namespace

AnyOperand detail::reduce_logsumexp(const AnyOperand& x, const Literal* axes, math::ReduceOptions options) {
  return composite(x.scope(), "reduce_logsumexp", [&] {
    const AnyOperand wide = widened(x);
    const AnyOperand along = axes ? operand_beside(*axes, x) : all_axes(x);
    const AnyOperand peak = math::max(wide, along, {.keep_dims = true});
    // The result does not depend on the shift, which an infinite peak would turn into NaN.
    const AnyOperand shift = stop_gradient(math::select(math::is_finite(peak), peak, 0));
    const AnyOperand logarithm = math::log(math::sum(math::exp(wide - shift), along, {options.keep_dims}));
    return cast_to(logarithm + reshape(shift, shape(logarithm)), x.dtype());
  });
}

AnyOperand detail::bin_counts(const AnyOperand& values, DType dtype, const math::BinOptions& options) {
  if (!integers.contains(values.dtype())) throw InvalidArgument("bin_counts needs integers, not {}", values);
  return composite(values.scope(), "bin_counts", [&] {
    const Operand<int64_t> flat = cast<int64_t>(reshape(values, {-1}));
    Operand<int64_t> length = math::maximum(math::maximum(math::max(flat, 0), -1) + 1, options.min_length);
    if (options.max_length) length = math::minimum(length, *options.max_length);
    const AnyOperand weights = options.weights.valid() ? reshape(cast_to(options.weights, dtype), shape(flat))
                                                       : values.environment().constant(Tensor::zeros(dtype, {0}));
    return math::dense_bincount(flat, length, weights);
  });
}

AnyOperand detail::range(const Literal& start, const AnyOperand& limit) {
  return composite(limit.scope(), "range", [&] { return math::range(operand_like(start, limit), limit, 1); });
}

AnyOperand detail::tensor_dot(const AnyOperand& a, const Literal& b, const Literal& a_axes, const Literal& b_axes) {
  return composite(a.scope(), "tensor_dot", [&] {
    const Factor left(a, a_axes);
    const Factor right(operand_like(b, a), b_axes);
    if (!left.summed_shape.compatible_with(right.summed_shape)) {
      throw InvalidArgument("tensor_dot cannot pair axes of sizes {} in {} with axes of sizes {} in {}",
                            left.summed_shape, a.shape(), right.summed_shape, right.x.shape());
    }
    const AnyOperand product =
        linalg::matmul(left.as_matrix(left.kept, left.summed), right.as_matrix(right.summed, right.kept));
    return with_shape(reshape(product, concat({left.sizes(left.kept), right.sizes(right.kept)}, 0)),
                      concatenate(left.kept_shape, right.kept_shape));
  });
}

AnyOperand detail::tensor_dot(const AnyOperand& a, const Literal& b, const Literal& count) {
  return composite(a.scope(), "tensor_dot", [&] {
    const AnyOperand axes = converted_beside(count, DType::int32, a);
    const Tensor* known = known_value(axes);
    const AnyOperand first = known ? operand_like(-known->as_index(), axes) : -axes;
    return tensor_dot(a, b, math::range(first, 0, 1), math::range(0, axes, 1));
  });
}

AnyOperand detail::trace(const AnyOperand& x) {
  return composite(x.scope(), "trace", [&] { return math::sum(linalg::matrix_diag_part_v1(x), -1); });
}

namespace math {

Operand<int64_t> count_nonzero(const AnyOperand& x) {
  return composite(x.scope(), "count_nonzero", [&] { return reduce_sum(ones_where_nonzero(x)); }).as<int64_t>();
}

Operand<int64_t> count_nonzero(const AnyOperand& x, const Literal& axes, ReduceOptions options) {
  const auto count = [&] { return sum(ones_where_nonzero(x), axes, {options.keep_dims}); };
  return composite(x.scope(), "count_nonzero", count).as<int64_t>();
}

Operand<float> zero_fraction(const AnyOperand& x) {
  const auto share = [&] {
    const Operand<int64_t> count = size<int64_t>(x);
    return cast<float>(count - count_nonzero(x)) / cast<float>(count);
  };
  return composite(x.scope(), "zero_fraction", share).as<float>();
}

Operand<bool> logical_xor(const Literal& x, const Literal& y) { return not_equal(x, y); }

Gradient scalar_mul(const Literal& factor, const Gradient& gradient) {
  const auto scaled = [&](const AnyOperand& x) { return x * with_shape(operand_like(factor, x), {}); };
  if (!gradient.is_sparse()) return gradient.valid() ? scaled(gradient.dense()) : gradient;
  const IndexedSlices& slices = gradient.slices();
  return IndexedSlices{scaled(slices.values), slices.indices, slices.dense_shape};
}

}  // namespace math
}  // namespace runnel
