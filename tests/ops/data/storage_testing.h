#pragma once

#include <numeric>
#include <string>
#include <vector>

#include "data/dataset_testing.h"
#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/data/building.h"
#include "runnel/graph/sources.h"
#include "support/named_ops.h"
#include "support/test_files.h"

namespace runnel::data {

using Scalars = Dataset<int64_t>;

inline Numbers numbers_from(int64_t first, int64_t stop) {
  Numbers numbers(stop - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

/// The integers that an op gives for the handles of `inputs`, and then these values.
inline Scalars scalars_of_op(const char* op, const std::vector<AnyDataset>& inputs, const std::vector<Tensor>& values,
                             const Attrs& attrs = {}) {
  return Scalars(Pipeline([=](Scope scope) {
    Operands operands;
    for (const AnyDataset& input : inputs) operands.push_back(input.handle(scope));
    for (const Tensor& value : values) operands.push_back(constant(scope, value));
    return apply_dataset_op(scope, op, operands, {{DType::int64, {}}}, attrs);
  }));
}

/// Gives `count` numbers in each pass, and goes on from pass to pass. It cannot be saved.
inline Scalars ever_new(int64_t count) {
  const auto start = [count, next = std::make_shared<int64_t>(0)]() -> Generator {
    return [left = count, next]() mutable {
      return left-- == 0 ? std::nullopt : std::optional(std::vector{scalar((*next)++)});
    };
  };
  return from_generator({{DType::int64, {}}}, start).as<int64_t>();
}

/// The state of an iterator that has given `count` elements, and is then dropped.
inline Tensor state_after(const AnyDataset& dataset, int64_t count) {
  Eager eager({.threads = 2});
  const AnyIterator iterator = dataset.iterator(eager);
  for (int64_t i = 0; i < count; ++i) iterator.next();
  return iterator.save().tensor();
}

inline Numbers rest_after(const AnyDataset& dataset, const Tensor& state) {
  Eager eager({.threads = 2});
  const AnyIterator iterator = dataset.iterator(eager);
  iterator.restore(constant(eager, state));
  return rest_of(iterator);
}

inline std::vector<std::string> paths_like(const std::string& pattern) {
  return paths_matching(pattern, [](const std::string&) {});
}

}  // namespace runnel::data
