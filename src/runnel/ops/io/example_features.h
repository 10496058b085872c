#pragma once

// The features of tf.Example messages as an op's outputs, which is also how a SequenceExample's context comes out.

#include <span>
#include <string_view>
#include <vector>

#include "runnel/graph/op_spec.h"
#include "runnel/ops/io/example_batch.h"

namespace runnel {

/// How many features of each kind an op asks for. Its outputs are their sparse indices, values and shapes, then the
/// dense values, and then the ragged values and splits.
struct FeatureLayout {
  /// The attributes that describe the features. An op that has no ragged ones lacks the last two.
  struct Names {
    std::string_view sparse_count;
    std::string_view sparse_types;
    std::string_view dense_types;
    std::string_view dense_shapes;
    std::string_view ragged_types;
    std::string_view split_types;
  };

  FeatureLayout(const Attrs& attrs, const Names& names);

  int count() const { return sparse + dense + ragged; }
  int dense_output(int feature) const { return 3 * sparse + feature; }
  int ragged_output(int feature) const { return dense_output(dense) + feature; }
  int output_count() const { return ragged_output(2 * ragged); }

  std::vector<Shape> dense_shapes;
  int sparse;
  int dense;
  int ragged;
};

/// The keys of the sparse features, the dense and then the ragged.
using FeatureKeys = std::vector<std::string_view>;
/// Adds the strings of an input, which must be `count`.
void add_keys(const KernelContext& c, int input, int count, FeatureKeys& keys);

/// Throws unless input 1 is empty, or has a name for each of the messages in input 0.
void check_example_names(const ShapeContext& c);
/// `batch` is a scalar's shape or a vector's.
void set_feature_shapes(ShapeContext& c, const FeatureLayout& layout, const Shape& batch);
/// Sets the op's first outputs from the messages in input 0. The dense features' defaults are the inputs from
/// `first_default` on.
void parse_features(KernelContext& c, const FeatureLayout& layout, const FeatureKeys& keys, int first_default);

using FeatureColumn = std::span<const Feature>;
/// Throws unless each feature that has a list has one of this type. `item` is what holds each: "example".
void check_feature_types(FeatureColumn column, DType dtype, std::string_view item);
/// Where each feature's values start, when they are all put one after another.
std::vector<int64_t> splits_of(FeatureColumn column);
Tensor joined_values(FeatureColumn column, std::span<const int64_t> splits, DType dtype);

}  // namespace runnel
