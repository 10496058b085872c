#include "runnel/ops/array/stages.h"

#include <algorithm>
#include <numeric>

#include "runnel/compute/expr_math.h"
#include "runnel/ops/array/key_sort.h"

namespace runnel {
namespace {

void group_by_row(std::span<const int64_t> rows, std::span<PlaceRows::Move> moves) {
  std::vector<Keyed> sorted(rows.size());
  std::vector<Keyed> spare(rows.size());
  for (int64_t i = 0; i < std::ssize(rows); ++i)
    sorted[i] = {static_cast<uint64_t>(std::max<int64_t>(rows[i], -1) + 1), i};
  sort_by_key(sorted, spare);
  for (size_t i = 0, first = 0; i < sorted.size(); ++i) {
    if (sorted[i].key != sorted[first].key) first = i;
    moves[i] = {.to = rows[sorted[i].place], .from = sorted[i].place, .run = 0};
    if (moves[i].to >= 0) ++moves[first].run;
  }
}

}  // namespace

MakeStages unless_empty(MakeStages make) {
  return [make = std::move(make)](const ShapeContext& c) {
    bool is_empty = false;
    for (int i = 0; i < c.input_count(); ++i) is_empty |= spec_of_input(c, i).shape.size() == 0;
    for (int i = 0; i < c.output_count(); ++i) is_empty |= c.output(i).size() == 0;
    return is_empty ? std::nullopt : make(c);
  };
}

TensorSpec spec_of_input(const ShapeContext& c, int input) {
  return c.dtype(input) == DType::resource ? c.variable(input) : TensorSpec{c.dtype(input), c.shape(input)};
}

TensorSpec spec_of_array(const ShapeContext& c, const Stages& stages, int array) {
  return array < c.input_count() ? spec_of_input(c, array) : stages.list[array - c.input_count()].result;
}

int add_cast(const ShapeContext& c, Stages& stages, int array, DType dtype) {
  const auto [from, shape] = spec_of_array(c, stages, array);
  if (from == dtype) return array;
  return stages.add(Map{shape, {{from, broadcast_strides(shape, shape)}}, {cast(Expr::input(0, from), dtype)}}, {array},
                    {dtype, shape});
}

int add_fill(const ShapeContext& c, Stages& stages, int value, const Shape& shape) {
  const DType dtype = spec_of_array(c, stages, value).dtype;
  return stages.add(Copy{dtype, shape, broadcast_strides({}, shape)}, {value}, {dtype, shape});
}

int add_counting(Stages& stages, int64_t count) {
  Tensor numbers(DType::int64, {count});
  std::iota(numbers.values<int64_t>().begin(), numbers.values<int64_t>().end(), 0);
  return stages.add_constant(std::move(numbers));
}

int add_picks(Stages& stages, int indices, int64_t count, FindRows find) {
  const auto kernel = [count, find = std::move(find)](KernelContext& c) {
    c.set_output(0, find(c.input(0), c.pool()).reshaped({count}));
  };
  return stages.add_on_host(kernel, {indices}, {DType::int64, {count}});
}

int add_moves(Stages& stages, int indices, int64_t count, FindRows find) {
  const auto kernel = [count, find = std::move(find)](KernelContext& c) {
    const Tensor rows = find(c.input(0), c.pool());
    group_by_row(rows.values<int64_t>(), std::span(static_cast<PlaceRows::Move*>(c.output(0).data()), count));
  };
  return stages.add_on_host(kernel, {indices}, {DType::int64, {count, sizeof(PlaceRows::Move) / sizeof(int64_t)}});
}

}  // namespace runnel
