#pragma once

// Gradient-boosted trees for tables of numbers. See docs/boosted-trees.md.

#include <cstdint>
#include <string>
#include <vector>

#include "runnel/tensor/tensor.h"

namespace runnel::learn {

/// Options of `BoostedTrees::fit`.
struct BoostingOptions {
  int trees = 100;
  /// The splits on the way from a root to a leaf, at most 16.
  int depth = 6;
  /// The share of a Newton step that each layer of a tree takes.
  float learning_rate = 0.1F;
  /// The penalty on the square of each such step.
  float l2 = 1;
  /// The most ranges into which a column's values are sorted.
  int buckets = 64;
  /// The caller counts as one. 0 means one for each CPU that the process may use.
  int threads = 0;
};

/// A classifier whose trees are grown a layer at a time, on the cross-entropy. All classes share each tree.
struct BoostedTrees {
  /// `inputs` are float32 `[rows, columns]`, and `labels` are `[rows]`, of any real type, and number the classes from
  /// 0. A NaN counts as its column's lowest value.
  static BoostedTrees fit(const Tensor& inputs, const Tensor& labels, const BoostingOptions& options = {});

  /// float32 `[rows, classes]`, for a softmax.
  Tensor logits(const Tensor& inputs) const;
  /// int64 `[rows]`: the likeliest class.
  Tensor predict(const Tensor& inputs) const;

  int64_t classes = 0;
  /// The upper ends of each column's buckets.
  std::vector<Tensor> boundaries;
  /// A serialized `TreeEnsemble` over one feature, which has a dimension for each column. With two classes it has one
  /// logit, that of the second.
  std::string ensemble;
};

}  // namespace runnel::learn
