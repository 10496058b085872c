#include "runnel/ops/ragged/ragged.h"

#include "runnel/api/core.h"
#include "runnel/ops/ragged/row_splits.h"
#include "runnel/ops/sparse/entries.h"

namespace runnel {

Ragged::Ragged(const KernelContext& c, int ragged_rank) : values(c.input(ragged_rank)) {
  for (int level = 0; level < ragged_rank; ++level) levels.push_back(c.input(level).as_indices());
  if (ragged_rank > 0) splits_dtype = c.input(0).dtype();
  check_levels(levels, values.shape());
}

Ragged Ragged::row(int64_t row) const {
  if (levels.empty()) return {{}, values.rows(row, row + 1).reshaped(values.shape().slice(1, values.rank()))};
  int64_t first = levels[0][row];
  int64_t last = levels[0][row + 1];
  std::vector<Dims> inner;
  for (const Dims& splits : std::span(levels).subspan(1)) {
    inner.push_back(splits_from_zero(std::span(splits).subspan(first, last - first + 1)));
    first = splits[first];
    last = splits[last];
  }
  Ragged part(std::move(inner), values.rows(first, last));
  part.splits_dtype = splits_dtype;
  return part;
}

void Ragged::set_outputs(KernelContext& c) const {
  for (int level = 0; level < ragged_rank(); ++level) {
    c.set_output(level, Tensor::from_indices(c.output_dtype(level), levels[level], {std::ssize(levels[level])}));
  }
  c.set_output(ragged_rank(), values);
}

Variant Ragged::zeros_like() const {
  return {std::make_shared<Ragged>(levels, Tensor::zeros(values.dtype(), values.shape()))};
}

Variant Ragged::plus(const Tensor& other, ThreadPool& pool) const {
  const auto& term = object_of<Ragged>(other);
  if (levels != term.levels || values.dtype() != term.values.dtype() || values.shape() != term.values.shape()) {
    throw InvalidArgument("ragged tensors of values {} and {} must have the same splits, type and shape to be added",
                          values, term.values);
  }
  return {std::make_shared<Ragged>(levels, combined(values, term.values, sum_recipe, pool))};
}

void check_levels(std::span<const Dims> levels, const Shape& values) {
  for (size_t level = 0; level < levels.size(); ++level) {
    check_row_splits(levels[level], level + 1 < levels.size() ? std::ssize(levels[level + 1]) - 1 : values[0]);
  }
}

const Shape& ragged_values_shape(const ShapeContext& c, int ragged_rank) {
  for (int level = 0; level < ragged_rank; ++level) {
    if (c.with_rank(level, 1, "row splits")[0] == 0) throw InvalidArgument("row splits {} must not be empty", level);
  }
  return c.with_min_rank(ragged_rank, ragged_rank > 0 ? 1 : 0, "the flat values");
}

std::vector<Dims> uniform_levels(const Shape& outer) {
  std::vector<Dims> levels;
  for (int axis = 1; axis < outer.rank(); ++axis) {
    levels.emplace_back(even_splits(outer.slice(0, axis).size(), outer[axis]));
  }
  return levels;
}

AnyOperand value_splits(const GradientContext& g, int ragged_rank) {
  AnyOperand splits = g.input(0);
  for (int level = 1; level < ragged_rank; ++level) splits = gather(g.input(level), splits, 0);
  return splits;
}

}  // namespace runnel
