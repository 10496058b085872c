#pragma once

#include <string_view>
#include <vector>

#include "data/dataset_testing.h"
#include "runnel/data/building.h"
#include "runnel/graph/call.h"
#include "runnel/graph/sources.h"

namespace runnel::data {

/// The dataset that an op makes of `input` and these arguments. Its elements have the input's types, and any shapes.
inline AnyDataset staged(const AnyDataset& input, std::string_view op, const std::vector<Tensor>& arguments = {},
                         const Attrs& attrs = {}) {
  return AnyDataset(Pipeline([=](Scope scope) {
    BuiltDataset built = input.pipeline().build(scope);
    Operands inputs{built.handle};
    for (const Tensor& argument : arguments) inputs.push_back(constant(scope, argument));
    for (TensorSpec& spec : built.specs) spec.shape = Shape::unknown_rank();
    return apply_dataset_op(scope, op, inputs, built.specs, attrs);
  }));
}

/// A dataset of int64s that an operand stands for.
inline AnyDataset numbers_behind(const AnyOperand& handle) {
  return AnyDataset(Pipeline([=](Scope) { return BuiltDataset{handle, {{DType::int64, Shape::unknown_rank()}}}; }));
}

/// What an op gives for a dataset.
inline Tensor asked(const AnyDataset& dataset, std::string_view op, const Attrs& attrs = {}) {
  Eager eager;
  return apply_op(op, {dataset.handle(eager)}, attrs).outputs[0].tensor();
}

inline Tensor count(int64_t value) { return scalar(value); }

/// The dataset goes on from a place that is saved after each number of its elements.
inline void expect_resumes(const AnyDataset& dataset) {
  Eager eager;
  const AnyIterator first = dataset.iterator(eager);
  Numbers rest = eager_pass(dataset);
  while (const auto element = first.try_next()) {
    rest.erase(rest.begin(), rest.begin() + std::ssize(numbers_in(*element)));
    const AnyIterator second = dataset.iterator(eager);
    second.restore(first.save());
    EXPECT_EQ(rest_of(second), rest);
  }
}

}  // namespace runnel::data
