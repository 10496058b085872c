#include "runnel/ops/nn/matrix_stages.h"

#include <algorithm>

#include "runnel/compute/expr_math.h"
#include "runnel/compute/scalar_op.h"

namespace runnel {
namespace {

constexpr DType computed = DType::float32;

bool reads_input(const Expr& value, int input) {
  if (value.op() == ScalarOp::input) return value.input_index() == input;
  return std::ranges::any_of(value.args(), [&](const Expr& arg) { return reads_input(arg, input); });
}

}  // namespace

Expr MatrixStages::read(int array, int64_t block) {
  reads_.push_back({converted(array, computed), block});
  return Expr::input(static_cast<int>(reads_.size()) - 1, computed);
}

Expr MatrixStages::keep(const Expr& value) {
  Map map{.shape = shape_};
  std::vector<int> arrays;
  std::vector<Expr> renumbered;
  for (const auto [array, block] : reads_) {
    const bool is_read = reads_input(value, static_cast<int>(renumbered.size()));
    renumbered.push_back(Expr::input(static_cast<int>(arrays.size()), computed));
    if (!is_read) continue;
    const Shape shape = spec_of(array).shape;
    map.inputs.push_back({computed, {.offset = block * shape_[1], .strides = {shape.rank() > 1 ? shape[1] : 0, 1}}});
    arrays.push_back(array);
  }
  map.outputs = substitute({&value, 1}, renumbered);
  return read(stages_.add(map, arrays, {computed, shape_}));
}

int MatrixStages::product(const Expr& left, const Expr& right, int weights, int bias) {
  const int64_t rows = shape_[0];
  const Shape& sizes = c_.shape(weights);
  const std::vector parts{array_of(left), array_of(right)};
  const Concat side_by_side{computed, rows, {spec_of(parts[0]).shape[1], spec_of(parts[1]).shape[1]}};
  const int joined = stages_.add(side_by_side, parts, {computed, {rows, sizes[0]}});
  const Shape shape{rows, sizes[1]};
  const int sums = stages_.add(MatMul{.dtype = computed, .m = rows, .n = sizes[1], .k = sizes[0]},
                               {joined, converted(weights, computed)}, {computed, shape});
  const Map addition{
      .shape = shape,
      .inputs = {{computed, broadcast_strides(shape, shape)}, {computed, broadcast_strides(c_.shape(bias), shape)}},
      .outputs = {Expr::input(0, computed) + Expr::input(1, computed)}};
  return stages_.add(addition, {sums, converted(bias, computed)}, {computed, shape});
}

Stages MatrixStages::finish(std::initializer_list<Expr> values) {
  for (const Expr& value : values) {
    stages_.outputs.push_back(converted(array_of(value), c_.output_dtype(static_cast<int>(stages_.outputs.size()))));
  }
  return std::move(stages_);
}

}  // namespace runnel
