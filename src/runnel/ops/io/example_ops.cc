// Ops that parse tf.Example messages. The defaults of the dense features are their last inputs.

#include <string>
#include <vector>

#include "runnel/ops/io/example_features.h"

namespace runnel {
namespace {

FeatureLayout layout_of(const Attrs& attrs) {
  return {attrs,
          {attrs.find("Nsparse") ? "Nsparse" : "num_sparse", "sparse_types", "Tdense", "dense_shapes",
           "ragged_value_types", "ragged_split_types"}};
}

void parse_rule(ShapeContext& c) {
  check_example_names(c);
  set_feature_shapes(c, layout_of(c.attrs()), c.with_rank(0, 1, "serialized"));
}

void parse_v2_rule(ShapeContext& c) {
  if (c.shape(0).rank() > 1) throw InvalidArgument("serialized must be a scalar or a vector, not {}", c.shape(0));
  check_example_names(c);
  set_feature_shapes(c, layout_of(c.attrs()), c.shape(0));
}

void parse_single_rule(ShapeContext& c) {
  set_feature_shapes(c, layout_of(c.attrs()), c.with_rank(0, 0, "serialized"));
}

/// The keys are the strings of the inputs between the names and the defaults.
Kernel parse_kernel(const Attrs& attrs) {
  return [layout = layout_of(attrs), is_v2 = attrs.find("ragged_value_types") != nullptr](KernelContext& c) {
    constexpr int first_key_input = 2;
    const int first_default = c.input_count() - layout.dense;
    const int v2_counts[] = {layout.sparse, layout.dense, layout.ragged};
    FeatureKeys keys;
    keys.reserve(layout.count());
    for (int i = first_key_input; i < first_default; ++i)
      add_keys(c, i, is_v2 ? v2_counts[i - first_key_input] : 1, keys);
    parse_features(c, layout, keys, first_default);
  };
}

Kernel parse_single_kernel(const Attrs& attrs) {
  std::vector<std::string> keys = attrs.get<std::vector<std::string>>("sparse_keys");
  for (const std::string& key : attrs.get<std::vector<std::string>>("dense_keys")) keys.push_back(key);
  return
      [layout = layout_of(attrs), keys](KernelContext& c) { parse_features(c, layout, {keys.begin(), keys.end()}, 1); };
}

}  // namespace

OpTable example_ops() {
  return {{.name = "ParseExample", .shape = parse_rule, .kernel = parse_kernel},
          {.name = "ParseExampleV2", .shape = parse_v2_rule, .kernel = parse_kernel},
          {.name = "ParseSingleExample", .shape = parse_single_rule, .kernel = parse_single_kernel}};
}

}  // namespace runnel
