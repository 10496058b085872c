// Where along an axis the largest or the smallest element lies.

#include <algorithm>
#include <cfloat>

#include "runnel/base/memory.h"
#include "runnel/compute/extremes.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/stages.h"
#include "runnel/ops/math/elementwise.h"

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

/// A type that `find_extremes` takes, and that keeps the order of `dtype`.
DType searched_type(DType dtype, const AroundAxis& around) {
  if (size_of(dtype) == 8) return dtype;
  const bool is_float = floats.contains(dtype);
  if (around.inner > 1 && around.length > INT32_MAX) return is_float ? DType::float64 : DType::int64;
  return size_of(dtype) == 4 ? dtype : is_float ? DType::float32 : DType::int32;
}

void search(const Tensor& x, const AroundAxis& around, bool largest, int64_t* found, ThreadPool& pool) {
  const int64_t length = around.length;
  const int64_t inner = around.inner;
  const auto element = [&](int64_t at) { return x.bytes().data() + at * size_of(x.dtype()); };
  if (inner == 1) {
    return pool.for_ranges(around.outer, 12 + length / 4, [&](int64_t first, int64_t last) {
      find_extremes(x.dtype(), largest, {element(first * length), last - first, length, 1}, found + first);
    });
  }
  // A lone matrix is shared between the threads too, in strips of whole vectors.
  const int64_t share = round_up(ceil_div(inner, ceil_div<int64_t>(pool.threads(), around.outer)), 16);
  const int64_t strip = std::min({inner, share, max_searched_columns});
  const int64_t strips = ceil_div(inner, strip);
  pool.for_ranges(around.outer * strips, 20 + length * (2 + strip / 4), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t outer = task / strips;
      const int64_t first = task % strips * strip;
      const Lines columns{element(outer * length * inner + first), std::min(strip, inner - first), length, inner};
      find_extremes(x.dtype(), largest, columns, found + outer * inner + first);
    }
  });
}

template <bool Largest>
void arg_extreme_kernel(KernelContext& c) {
  const Shape& shape = c.input(0).shape();
  Tensor places = c.output_dtype(0) == DType::int64 ? c.output(0) : Tensor(DType::int64, c.output_shape(0));
  if (places.size() > 0) {
    const AroundAxis around(shape, normalize_axis(c.input(1).as_index(), shape.rank()));
    const Tensor x = c.input(0).reinterpreted(unquantized(c.input(0).dtype()), shape);
    search(converted(x, searched_type(x.dtype(), around), shape, c.pool()), around, Largest,
           places.values<int64_t>().data(), c.pool());
  }
  c.set_output(0, converted(places, c.output_dtype(0), places.shape(), c.pool()));
}

/// Two reductions: the extreme, and the first place that has it. The rules are those of `find_extremes`.
template <bool Largest>
std::optional<Stages> arg_extreme_stages(const ShapeContext& c) {
  if (!real_numbers.contains(c.dtype(0))) return std::nullopt;
  const AroundAxis around(c.shape(0), normalize_axis(c.index(1).value_or(0), c.shape(0).rank()));
  const DType dtype = searched_type(c.dtype(0), around);
  const Shape shape{around.outer, around.length, around.inner};
  const Map::Input whole{c.dtype(0), broadcast_strides(shape, shape)};
  const Expr x = cast(Expr::input(0, c.dtype(0)), dtype);
  const double worst = (Largest ? -1 : 1) * (dtype == DType::float32 ? FLT_MAX : DBL_MAX);
  const Expr counts = !floats.contains(dtype) ? Expr::constant(1, DType::boolean) : Largest ? x > worst : x < worst;
  const auto reduce = [&](Stages& stages, Map map, ReduceOp op, std::vector<int> inputs) {
    const TensorSpec result{map.outputs[0].dtype(), c.output(0)};
    map.reduction = {op, {false, true, false}};
    return stages.add(std::move(map), std::move(inputs), result);
  };

  Stages stages(c);
  const int extremes = reduce(stages, {shape, {whole}, {floats.contains(dtype) ? select(counts, x, worst) : x}},
                              Largest ? ReduceOp::max : ReduceOp::min, {0});
  const auto nowhere = static_cast<double>(around.length);
  const Map finding{shape,
                    {whole, {dtype, {0, {around.inner, 0, 1}}}, {DType::int64, {0, {0, 1, 0}}}},
                    {select(counts && x == Expr::input(1, dtype), Expr::input(2, DType::int64), nowhere)}};
  const int places = reduce(stages, finding, ReduceOp::min, {0, extremes, add_counting(stages, around.length)});
  const Expr place = Expr::input(0, DType::int64);
  const Map finish{c.output(0),
                   {{DType::int64, broadcast_strides(c.output(0), c.output(0))}},
                   {cast(select(place < nowhere, place, 0), c.output_dtype(0))}};
  stages.outputs = {stages.add(finish, {places}, {c.output_dtype(0), c.output(0)})};
  return stages;
}

}  // namespace

OpTable arg_extreme_ops() {
  return {
      {.name = "ArgMax",
       .shape = arg_extreme_shape,
       .device_stages = unless_empty(arg_extreme_stages<true>),
       .kernel = plain_kernel(arg_extreme_kernel<true>),
       .gradient = no_gradient},
      {.name = "ArgMin",
       .shape = arg_extreme_shape,
       .device_stages = unless_empty(arg_extreme_stages<false>),
       .kernel = plain_kernel(arg_extreme_kernel<false>),
       .gradient = no_gradient},
  };
}

}  // namespace runnel
