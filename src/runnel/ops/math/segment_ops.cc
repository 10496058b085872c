// Reductions over the rows that share a segment id.

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "runnel/compute/map/folds.h"
#include "runnel/compute/map/values.h"
#include "runnel/compute/step.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/picking.h"
#include "runnel/ops/array/stages.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/segments.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

ScalarOp combiner_of(ReduceOp op) {
  if (op == ReduceOp::max) return ScalarOp::max;
  if (op == ReduceOp::min) return ScalarOp::min;
  return op == ReduceOp::product ? ScalarOp::mul : ScalarOp::add;
}

/// The greatest finite value of a real type, or the least.
Tensor extreme_value(DType dtype, bool greatest) {
  Tensor value;
  dispatch<Reals>(dtype, [&]<class T>() {
    if constexpr (std::is_class_v<T>) {
      T extreme(greatest ? INFINITY : -INFINITY);
      --extreme.bits;
      value = scalar(extreme);
    } else {
      value = scalar(greatest ? std::numeric_limits<T>::max() : std::numeric_limits<T>::lowest());
    }
  });
  return value;
}

/// What a segment with no rows holds. The ops that are not told the number of segments give zero for an extreme.
template <class Context>
Tensor empty_value(const Context& c, ReduceOp op) {
  const bool is_extreme = op == ReduceOp::max || op == ReduceOp::min;
  if (is_extreme && c.input_count() > 2) return extreme_value(c.output_dtype(0), op == ReduceOp::min);
  const DType dtype = map::computed_type(c.output_dtype(0));
  map::Cell identity = map::Cell::of(op == ReduceOp::product ? 1 : 0, dtype);
  return Tensor::wrap(dtype, {}, &identity).copy();
}

/// Combines rows of the data into one total for each segment. The 16-bit floats are totalled as floats.
class SegmentTotals {
 public:
  SegmentTotals(KernelContext& c, ReduceOp op, const Shape& shape)
      : combiner_(combiner_of(op)),
        dtype_(map::computed_type(c.output_dtype(0))),
        data_(converted(c.input(0), dtype_, c.input(0).shape(), c.pool())),
        totals_(dtype_ == c.output_dtype(0) && c.input_count() > 2 ? c.output(0) : Tensor(dtype_, shape)),
        empty_(converted(empty_value(c, op), dtype_, {}, c.pool())),
        width_(totals_.size() == 0 ? 0 : totals_.size() / shape[0]),
        row_bytes_(width_ * size_of(dtype_)),
        into_places_(combiner_, dtype_),
        folds_(map::find_folds(combiner_, dtype_)),
        copy_(map::find_copy(size_of(dtype_))) {}

  int64_t width() const { return width_; }
  Tensor& tensor() { return totals_; }

  /// Takes in the rows in any order. Those with a negative id are dropped.
  void total_unsorted(const Tensor& ids, ThreadPool& pool) {
    const int64_t count = totals_.shape()[0];
    // With many segments, a set of totals for each thread would be more work than it saves.
    if (totals_.size() * 4 > data_.size()) {
      return share_rows(count, width_, data_.size() + totals_.size(), pool, [&](int64_t first, int64_t last) {
        clear(first, last);
        take_in_scattered(ids, 0, totals_.data(), {.first = first, .last = last});
      });
    }
    total_in_parts(totals_, combiner_, ids.size(), 3 + width_ / 4, pool,
                   [&](int64_t first, int64_t last, Tensor& part) {
                     copy_(part.data(), empty_.data(), nullptr, nullptr, part.size(), 1);
                     take_in_scattered(ids.view(first, {last - first}), first, part.data(), {.last = count});
                   });
  }

  /// Sets the segments from `first` up to but not including `last`.
  void total_sorted(std::span<const int64_t> ids, int64_t first, int64_t last) {
    const int64_t first_row = std::ranges::lower_bound(ids, first) - ids.begin();
    const int64_t last_row = std::ranges::lower_bound(ids, last) - ids.begin();
    // Finding where each run ends pays only for long ones. An extreme has to, since it starts from its first row.
    constexpr int64_t long_run = 16;
    if ((combiner_ == ScalarOp::add || combiner_ == ScalarOp::mul) &&
        last_row - first_row < long_run * (last - first)) {
      clear(first, last);
      return into_places_(totals_.data(), row_at(first_row),
                          {.places = ids.subspan(first_row, last_row - first_row), .columns = width_});
    }
    for (int64_t row = first_row; row < last_row;) {
      const int64_t segment = ids[row];
      const int64_t start = row;
      while (row < last_row && ids[row] == segment) ++row;
      clear(std::exchange(first, segment + 1), segment);
      total_run(segment, start, row - start);
    }
    clear(first, last);
  }

 private:
  void clear(int64_t first, int64_t last) {
    if (first < last) copy_(total_at(first), empty_.data(), nullptr, nullptr, (last - first) * width_, 1);
  }
  void total_run(int64_t segment, int64_t first_row, int64_t rows) {
    std::memcpy(total_at(segment), row_at(first_row), row_bytes_);
    if (rows == 1) return;
    if (width_ == 1) return folds_.each_row(total_at(segment), row_at(first_row + 1), 1, rows - 1);
    folds_.each_column(total_at(segment), row_at(first_row + 1), rows - 1, width_);
  }
  /// `ids` are those of the rows from `first_row` on. They are widened a few at a time, to stay in the cache.
  void take_in_scattered(const Tensor& ids, int64_t first_row, void* totals, map::Placement placement) const {
    constexpr int64_t at_once = 1024;
    std::array<int64_t, at_once> places;
    const map::Loop widen = map::find_cast(ids.dtype(), DType::int64);
    placement.columns = width_;
    for (int64_t done = 0; done < ids.size(); done += at_once) {
      placement.places = std::span(places).first(std::min(at_once, ids.size() - done));
      widen(places.data(), &ids.bytes()[done * size_of(ids.dtype())], nullptr, nullptr, std::ssize(placement.places),
            0);
      into_places_(totals, row_at(first_row + done), placement);
    }
  }

  void* total_at(int64_t segment) { return static_cast<std::byte*>(totals_.data()) + segment * row_bytes_; }
  const void* row_at(int64_t row) const { return static_cast<const std::byte*>(data_.data()) + row * row_bytes_; }

  ScalarOp combiner_;
  DType dtype_;
  Tensor data_;
  Tensor totals_;
  Tensor empty_;
  int64_t width_;
  size_t row_bytes_;
  map::PlacedFold into_places_;
  map::Folds folds_;
  map::Loop copy_;
};

void check_highest_id(int64_t id, int64_t count) {
  if (id >= count) throw InvalidArgument("segment id {} is out of range, since num_segments is {}", id, count);
}

void unsorted_kernel(KernelContext& c, ReduceOp op) {
  const Shape& shape = c.output_shape(0);
  const Tensor& ids = c.input(1);
  if (c.input(0).size() > 0) check_highest_id(highest_index(ids), shape[0]);
  SegmentTotals totals(c, op, shape);
  if (totals.width() > 0) totals.total_unsorted(ids, c.pool());
  c.set_output(0, converted(totals.tensor(), c.output_dtype(0), shape, c.pool()));
}

std::optional<Stages> unsorted_stages(const ShapeContext& c, ReduceOp op) {
  if (!real_numbers.contains(c.dtype(0))) return std::nullopt;
  const Shape& shape = c.output(0);
  const DType dtype = map::computed_type(c.dtype(0));
  const Expr combine = Expr::apply(combiner_of(op), dtype, {Expr::input(0, dtype), Expr::input(1, dtype)});
  const PlaceRows place{dtype, shape[0], c.shape(1).size(), shape.size() / shape[0], combine};
  Stages stages(c);
  const int moves = add_moves(stages, 1, place.count, [count = place.length](const Tensor& ids, ThreadPool& pool) {
    check_highest_id(highest_index(ids), count);
    return wide_indices(ids, pool);
  });
  const int data = add_cast(c, stages, 0, dtype);
  const int empty = add_fill(c, stages, add_cast(c, stages, stages.add_constant(empty_value(c, op)), dtype), shape);
  stages.outputs = {add_cast(c, stages, stages.add(place, {empty, data, moves}, {dtype, shape}), c.dtype(0))};
  return stages;
}

void divide_by_row_counts(Tensor& totals, std::span<const int64_t> ids, ThreadPool& pool) {
  const int64_t segments = totals.shape()[0];
  const std::vector<int64_t> counts = count_ids(ids, 0, segments);
  const DType dtype = totals.dtype();
  // A narrow integer may not hold the count.
  const DType wide = integers.contains(dtype) && dtype != DType::uint64 ? DType::int64 : dtype;
  const Expr mean = cast(Expr::input(0, dtype), wide) / cast(max(Expr::input(1, DType::int64), 1), wide);
  const Shape rows{segments, totals.size() / segments};
  run_primitive(Map{.shape = rows,
                    .inputs = {{dtype, broadcast_strides(rows, rows)}, {DType::int64, {.strides = {1, 0}}}},
                    .outputs = {cast(mean, dtype)}},
                {totals.data(), counts.data()}, {totals.data()}, pool);
}

void sorted_kernel(KernelContext& c, ReduceOp op) {
  const Tensor wide_ids = wide_indices(c.input(1), c.pool());
  const auto ids = wide_ids.values<int64_t>();
  const int64_t needed = count_sorted_segments(ids, c.input(1));
  const int64_t count = c.input_count() > 2 ? c.output_shape(0)[0] : needed;
  check_highest_id(needed - 1, count);
  const Shape shape = with_size(c.input(0).shape(), 0, count);
  SegmentTotals totals(c, op, shape);
  if (totals.width() > 0) {
    const bool divides_at_once = op == ReduceOp::mean && floats.contains(c.output_dtype(0));
    const int64_t cycles = 10 + (3 + totals.width() / 4) * (1 + std::ssize(ids) / count);
    c.pool().for_ranges(count, cycles, [&](int64_t first, int64_t last) {
      totals.total_sorted(ids, first, last);
      if (divides_at_once) divide_rows(totals.tensor(), first, count_ids(ids, first, last), Divisor::count);
    });
    if (op == ReduceOp::mean && !divides_at_once) divide_by_row_counts(totals.tensor(), ids, c.pool());
  }
  c.set_output(0, converted(totals.tensor(), c.output_dtype(0), shape, c.pool()));
}

void sorted_rule(ShapeContext& c) {
  const Shape& data = c.with_min_rank(0, 1, "data");
  if (!c.with_rank(1, 1, "segment_ids").compatible_with({data[0]})) {
    throw InvalidArgument("there are {} segment ids, but data {} needs one for each row", c.shape(1)[0], data);
  }
  if (data.has_rank()) c.set_output(0, with_size(data, 0, unknown));
  if (c.input_count() > 2) unsorted_segment_rule(c);
}

/// Gives each row of the data its segment's row of `per_segment`. Dropped rows read zeros, which are put in front.
AnyOperand spread_over_rows(const GradientContext& g, const AnyOperand& per_segment) {
  if (g.input_count() == 2) return gather(per_segment, g.input(1), 0);
  const AnyOperand first_axis = one_hot(0, rank(g.output()), 1, 0);
  const AnyOperand padded = pad(per_segment, pack({first_axis, zeros_like(first_axis)}, {.axis = 1}));
  return gather(padded, math::maximum(cast<int64_t>(g.input(1)) + 1, 0), 0);
}

AnyOperand segment_count(const GradientContext& g) { return shape<int64_t>(g.output())[0]; }

/// For each element of the data, how many in its segment and column are `marked`.
AnyOperand count_marked(const GradientContext& g, const AnyOperand& marked) {
  return spread_over_rows(g, math::unsorted_segment_sum(cast<int32_t>(marked), g.input(1), segment_count(g)));
}

/// The gradient of each segment, in equal shares for the elements that are `marked`.
AnyOperand shared_among(GradientContext& g, const AnyOperand& marked) {
  const AnyOperand shares = cast<Any>(math::maximum(count_marked(g, marked), 1), {.dst_t = g.input(0).dtype()});
  return math::select(marked, spread_over_rows(g, g.upstream()) / shares, 0);
}

/// Dividing an element out of its product fails at zeros, so a lone zero's slope is the product with one in its place.
/// As in TensorFlow, it does not conjugate.
AnyOperand product_gradient(GradientContext& g) {
  const AnyOperand is_zero = g.input(0) == 0;
  const AnyOperand factors = math::select(is_zero, 1, g.input(0));
  const AnyOperand products = math::unsorted_segment_prod(factors, g.input(1), segment_count(g));
  return math::select(count_marked(g, is_zero) > cast<int32_t>(is_zero), 0,
                      spread_over_rows(g, g.upstream() * products) / factors);
}

AnyOperand data_gradient(GradientContext& g, ReduceOp op) {
  if (op == ReduceOp::sum) return spread_over_rows(g, g.upstream());
  if (op == ReduceOp::product) return product_gradient(g);
  if (op == ReduceOp::mean) return shared_among(g, fill(shape(g.input(0)), true));
  return shared_among(g, g.input(0) == spread_over_rows(g, g.output()));
}

OpSpec segment_op(std::string_view name, ReduceOp op, void (*rule)(ShapeContext&),
                  void (*kernel)(KernelContext&, ReduceOp)) {
  return {.name = name,
          .shape = rule,
          .kernel = [=](const Attrs&) -> Kernel { return [=](KernelContext& c) { kernel(c, op); }; },
          .gradient = [op](GradientContext& g) { g.set(0, data_gradient(g, op)); }};
}

}  // namespace

void unsorted_segment_rule(ShapeContext& c) {
  const Shape& data = c.shape(0);
  const Shape& ids = c.shape(1);
  c.with_rank(2, 0, "num_segments");
  const std::optional<int64_t> count = c.index(2);
  if (count.value_or(0) < 0) throw InvalidArgument("num_segments {} must not be negative", count.value_or(0));
  if (!data.has_rank() || !ids.has_rank()) return;
  if (ids.rank() > data.rank() || !ids.compatible_with(data.slice(0, ids.rank()))) {
    throw InvalidArgument("the shape {} of the data must start with the shape {} of the segment ids", data, ids);
  }
  c.set_output(0, concatenate({count.value_or(unknown)}, data.slice(ids.rank(), data.rank())));
}

OpTable segment_ops() {
  OpTable ops{segment_op("SegmentMean", ReduceOp::mean, sorted_rule, sorted_kernel)};
  const auto add = [&](ReduceOp op, std::string_view sorted, std::string_view with_count, std::string_view unsorted) {
    for (const std::string_view name : {sorted, with_count}) {
      ops.push_back(segment_op(name, op, sorted_rule, sorted_kernel));
    }
    ops.push_back(segment_op(unsorted, op, unsorted_segment_rule, unsorted_kernel));
    ops.back().device_stages = unless_empty([op](const ShapeContext& c) { return unsorted_stages(c, op); });
  };
  add(ReduceOp::sum, "SegmentSum", "SegmentSumV2", "UnsortedSegmentSum");
  add(ReduceOp::product, "SegmentProd", "SegmentProdV2", "UnsortedSegmentProd");
  add(ReduceOp::max, "SegmentMax", "SegmentMaxV2", "UnsortedSegmentMax");
  add(ReduceOp::min, "SegmentMin", "SegmentMinV2", "UnsortedSegmentMin");
  return ops;
}

}  // namespace runnel
