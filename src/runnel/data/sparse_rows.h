#pragma once

#include <array>
#include <vector>

#include "runnel/data/loaders.h"

namespace runnel::data {

/// Collects a sparse matrix's entries, in row-major order.
class SparseRowsBuilder {
 public:
  void add(int64_t row, int64_t column, float value) {
    indices_.insert(indices_.end(), {row, column});
    values_.push_back(value);
  }

  SparseRows finish(int64_t rows, int64_t columns) const {
    const int64_t entries = std::ssize(values_);
    return {Tensor::from<int64_t>(indices_, {entries, 2}), Tensor::from<float>(values_, {entries}),
            Tensor::from<int64_t>(std::array{rows, columns}, {2})};
  }

 private:
  std::vector<int64_t> indices_;
  std::vector<float> values_;
};

}  // namespace runnel::data
