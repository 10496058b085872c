// Where along an axis the largest or the smallest element lies.

#include <limits>

#include "runnel/base/memory.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

void arg_extreme_shape(ShapeContext& c) {
  if (!c.running() && c.shape(0).rank() == 0) return c.set_output(0, {});  // TensorFlow builds it, and fails to run it.
  const Shape& shape = c.with_min_rank(0, 1, "the input");
  c.with_rank(1, 0, "the axis");
  if (!shape.has_rank()) return c.set_output(0, shape);
  const std::optional<int64_t> given = c.index(1);
  if (!given) return c.set_output(0, Shape::of_rank(shape.rank() - 1));

  const int axis = normalize_axis(*given, shape.rank());
  if (c.running() && shape[axis] == 0) throw InvalidArgument("axis {} of shape {} is empty", *given, shape);
  Dims dims = shape.dims();
  dims.erase(axis);
  c.set_output(0, dims);
}

/// Neighbouring lines are searched together, so that memory is read in order whatever the axis.
constexpr int64_t lines_per_group = 64;

/// Searches `lines` neighbouring lines of `length` elements that are `stride` apart. As in TensorFlow the first of
/// equals wins and a NaN never does, so a line with nothing better than the worst finite value gives zero.
template <bool Largest, class T>
[[gnu::always_inline]] inline void search(const T* x, int64_t lines, int64_t length, int64_t stride, int64_t* found) {
  using Limits = std::numeric_limits<Widened<T>>;
  std::array<Widened<T>, lines_per_group> best;
  std::array<int64_t, lines_per_group> place;
  std::fill_n(best.begin(), lines, Largest ? Limits::lowest() : Limits::max());
  std::fill_n(place.begin(), lines, 0);
  for (int64_t i = 0; i < length; ++i) {
    for (int64_t line = 0; line < lines; ++line) {
      const Widened<T> value = x[i * stride + line];
      const bool better = Largest ? value > best[line] : value < best[line];
      place[line] = better ? i : place[line];
      best[line] = better ? value : best[line];
    }
  }
  std::copy_n(place.begin(), lines, found);
}

template <bool Largest>
void arg_extreme_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  Tensor result(DType::int64, c.output_shape(0));
  if (result.size() > 0) {
    const int axis = normalize_axis(c.input(1).as_index(), x.rank());
    const int64_t length = x.shape()[axis];
    const int64_t inner = x.shape().slice(axis + 1, x.rank()).size();
    const int64_t groups = ceil_div(inner, lines_per_group);
    int64_t* found = result.values<int64_t>().data();
    dispatch<Join<Reals, Types<bool>>>(unquantized(x.dtype()), [&]<class T>() {
      const T* elements = x.values<T>().data();
      const int64_t cycles = 2 * length * std::min(inner, lines_per_group);
      c.pool().for_ranges(result.size() / inner * groups, cycles, [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          if (inner == 1) {
            search<Largest>(elements + task * length, 1, length, 1, found + task);
            continue;
          }
          const int64_t outer = task / groups;
          const int64_t first = task % groups * lines_per_group;
          search<Largest>(elements + outer * length * inner + first, std::min(lines_per_group, inner - first), length,
                          inner, found + outer * inner + first);
        }
      });
    });
  }
  c.set_output(0, converted(result, c.output_dtype(0), result.shape(), c.pool()));
}

}  // namespace

OpTable arg_extreme_ops() {
  return {
      {.name = "ArgMax",
       .shape = arg_extreme_shape,
       .kernel = plain_kernel(arg_extreme_kernel<true>),
       .gradient = no_gradient},
      {.name = "ArgMin",
       .shape = arg_extreme_shape,
       .kernel = plain_kernel(arg_extreme_kernel<false>),
       .gradient = no_gradient},
  };
}

}  // namespace runnel
