#include "runnel/data/parsing.h"

#include <algorithm>

#include "runnel/base/function_ref.h"
#include "runnel/base/text.h"
#include "runnel/graph/sources.h"

namespace runnel::data {
namespace {

using Form = FeatureSpec::Form;
using FeatureMap = std::map<std::string, ParsedFeatures::Parts>;

std::string_view name_of(Form form) {
  if (form == Form::dense) return "dense";
  return form == Form::ragged ? "ragged" : "sparse";
}

/// What a parsing op is asked for in one form.
struct Group {
  void add(const std::string& key, DType dtype) {
    keys.push_back(key);
    dtypes.push_back(dtype);
  }
  int64_t size() const { return std::ssize(keys); }

  std::vector<std::string> keys;
  std::vector<DType> dtypes;
};

/// Hands out an op's outputs in order.
class Outputs {
 public:
  explicit Outputs(Results results) : outputs_(std::move(results.outputs)) {}

  /// The next `lists` list arguments, each with a tensor for each of `count` features, regrouped by feature.
  std::vector<std::vector<AnyOperand>> take(int lists, int64_t count) {
    std::vector<std::vector<AnyOperand>> features(count);
    for (int list = 0; list < lists; ++list) {
      for (std::vector<AnyOperand>& feature : features) feature.push_back(outputs_[next_++]);
    }
    return features;
  }

 private:
  std::vector<AnyOperand> outputs_;
  size_t next_ = 0;
};

/// The default in the form that the ops take: padding, a whole value, or empty.
Tensor default_of(const FeatureSpec& feature) {
  const Tensor& given = feature.default_value;
  const bool is_padded = !feature.shape.is_known();
  if (given.size() == 0) return is_padded ? Tensor::zeros(feature.dtype, {}) : given;
  const Shape shape = is_padded ? Shape{} : feature.shape;
  if (given.size() == shape.size()) return given.reshaped(shape);
  if (given.size() != 1) {
    throw InvalidArgument("feature {:?} has a default of {} values, which does not fit its shape {}", feature.name,
                          given.size(), feature.shape);
  }
  Tensor filled(feature.dtype, shape);
  for (int64_t i = 0; i < filled.size(); ++i) copy_elements(feature.dtype, given.data(), filled.view(i, {}).data(), 1);
  return filled;
}

/// `parts` has the sparse operands of the coordinates and then of the values. Each has a batch axis or none.
std::vector<AnyOperand> join_coordinates(const FeatureSpec& feature, std::span<const std::vector<AnyOperand>> parts) {
  const std::vector<AnyOperand>& values = parts.back();
  const Scope scope = values[0].scope();
  const AnyOperand last_axis = constant(scope, -1);
  const auto one = [](std::string_view op, std::span<const AnyOperand> inputs, Attrs attrs = {}) {
    return apply_op(op, inputs, std::move(attrs)).outputs[0];
  };
  const auto without_last = [&](const AnyOperand& x) {
    return one("SplitV", std::array<AnyOperand, 3>{x, constant<int64_t>(scope, {-1, 1}), last_axis},
               {{"num_split", 2}});
  };
  std::vector<AnyOperand> columns{without_last(values[0])};
  for (const auto& index : parts.first(parts.size() - 1))
    columns.push_back(one("ExpandDims", std::array{index[1], last_axis}));
  columns.push_back(last_axis);
  const AnyOperand sizes = constant<int64_t>(scope, feature.shape);
  const AnyOperand shape = one("ConcatV2", std::array{without_last(values[2]), sizes, last_axis});
  const auto ordered = apply_op("SparseReorder", {one("ConcatV2", columns), values[1], shape}).outputs;
  return {ordered[0], ordered[1], shape};
}

/// The features that an op reads from one map of the messages.
class Request {
 public:
  explicit Request(const std::vector<FeatureSpec>& features) : features_(features) {
    for (const FeatureSpec& feature : features) {
      if (feature.form == Form::coordinates) {
        add_coordinates(feature);
      } else if (feature.form == Form::dense) {
        dense.add(feature.name, feature.dtype);
        dense_shapes.push_back(feature.shape);
      } else {
        (feature.form == Form::sparse ? sparse : ragged).add(feature.name, feature.dtype);
      }
    }
  }

  void add_keys(Scope scope, std::vector<AnyOperand>& inputs) const {
    for (const Group* group : {&sparse, &dense, &ragged}) inputs.push_back(constant<std::string>(scope, group->keys));
  }

  void for_each_dense(FunctionRef<void(const FeatureSpec&)> visit) const {
    for (const FeatureSpec& feature : features_) {
      if (feature.form == Form::dense) visit(feature);
    }
  }

  void add_defaults(Scope scope, std::vector<AnyOperand>& inputs) const {
    for_each_dense([&](const FeatureSpec& feature) { inputs.push_back(constant(scope, default_of(feature))); });
  }

  std::vector<DType> split_types() const { return std::vector(ragged.size(), DType::int64); }

  /// Sequences have lengths and a second level of splits. A lone example has no splits for the batch.
  ParsedFeatures collect(Outputs& outputs, bool are_sequences, bool is_lone) const {
    const auto sparse_parts = outputs.take(3, sparse.size());
    const auto dense_parts = outputs.take(are_sequences ? 2 : 1, dense.size());
    auto ragged_parts = outputs.take(are_sequences ? 3 : 2, ragged.size());
    if (is_lone) std::ranges::for_each(ragged_parts, [](auto& parts) { parts.erase(parts.begin() + 1); });
    std::array next{dense_parts.begin(), sparse_parts.begin(), ragged_parts.cbegin()};  // By form.
    FeatureMap parsed;
    for (const FeatureSpec& feature : features_) {
      const Form form = feature.form == Form::coordinates ? Form::sparse : feature.form;
      const std::span parts(next[static_cast<size_t>(form)], feature.index_keys.size() + 1);
      next[static_cast<size_t>(form)] += std::ssize(parts);
      if (!parsed.try_emplace(feature.name, form, form == feature.form ? parts[0] : join_coordinates(feature, parts))
               .second) {
        throw InvalidArgument("feature {:?} is asked for twice", feature.name);
      }
    }
    return ParsedFeatures(std::move(parsed));
  }

  Group sparse;
  Group dense;
  Group ragged;
  std::vector<Shape> dense_shapes;

 private:
  void add_coordinates(const FeatureSpec& feature) {
    if (!feature.shape.is_known() || feature.shape.rank() != std::ssize(feature.index_keys)) {
      throw InvalidArgument("feature {:?} needs a known size for each of its {} index keys, but its shape is {}",
                            feature.name, feature.index_keys.size(), feature.shape);
    }
    for (const std::string& key : feature.index_keys) sparse.add(key, DType::int64);
    sparse.add(feature.value_key, feature.dtype);
  }

  const std::vector<FeatureSpec>& features_;
};

/// The messages, and no names for them.
std::vector<AnyOperand> first_inputs(const AnyOperand& serialized) {
  return {serialized, constant(serialized.scope(), zeros<std::string>({0}))};
}

AnyOperand with_shape(const AnyOperand& serialized, const Shape& shape, std::string_view advice) {
  if (!serialized.shape().compatible_with(shape)) {
    throw InvalidArgument("the serialized examples must have shape {}, not {}. {}", shape, serialized.shape(), advice);
  }
  return serialized.shape().has_rank() ? serialized
                                       : apply_op("EnsureShape", {serialized}, {{"shape", shape}}).outputs[0];
}

ParsedFeatures parse_features(const AnyOperand& serialized, const std::vector<FeatureSpec>& features) {
  const Request request(features);
  std::vector<AnyOperand> inputs = first_inputs(serialized);
  request.add_keys(serialized.scope(), inputs);
  request.add_defaults(serialized.scope(), inputs);
  Outputs outputs(apply_op("ParseExampleV2", inputs,
                           {{"Tdense", request.dense.dtypes},
                            {"num_sparse", request.sparse.size()},
                            {"sparse_types", request.sparse.dtypes},
                            {"ragged_value_types", request.ragged.dtypes},
                            {"ragged_split_types", request.split_types()},
                            {"dense_shapes", request.dense_shapes}}));
  return request.collect(outputs, false, serialized.shape().is_scalar());
}

Attrs sequence_attrs(const Request& context, const Request& sequences) {
  return {{"Ncontext_sparse", context.sparse.size()},
          {"Tcontext_dense", context.dense.dtypes},
          {"context_sparse_types", context.sparse.dtypes},
          {"context_ragged_value_types", context.ragged.dtypes},
          {"context_ragged_split_types", context.split_types()},
          {"context_dense_shapes", context.dense_shapes},
          {"Nfeature_list_sparse", sequences.sparse.size()},
          {"Nfeature_list_dense", sequences.dense.size()},
          {"feature_list_dense_types", sequences.dense.dtypes},
          {"feature_list_sparse_types", sequences.sparse.dtypes},
          {"feature_list_ragged_value_types", sequences.ragged.dtypes},
          {"feature_list_ragged_split_types", sequences.split_types()},
          {"feature_list_dense_shapes", sequences.dense_shapes}};
}

}  // namespace

const std::vector<AnyOperand>& ParsedFeatures::find(const std::string& name, Form form) const {
  const auto found = features_.find(name);
  if (found == features_.end()) {
    throw NotFound("feature {:?} was not parsed. Those that were: {}", name,
                   comma_list(features_, &FeatureMap::value_type::first));
  }
  if (found->second.form != form) {
    throw InvalidArgument("feature {:?} is {}, not {}", name, name_of(found->second.form), name_of(form));
  }
  return found->second.operands;
}

Operand<int64_t> ParsedFeatures::lengths(const std::string& name) const {
  const std::vector<AnyOperand>& parts = find(name, Form::dense);
  if (parts.size() < 2) throw InvalidArgument("feature {:?} is not a sequence, so it has no lengths", name);
  return parts[1].as<int64_t>();
}

ParsedFeatures parse_example(const Operand<std::string>& serialized, const std::vector<FeatureSpec>& features) {
  return parse_features(with_shape(serialized, {unknown}, "For one alone, use parse_single_example."), features);
}

ParsedFeatures parse_single_example(const Operand<std::string>& serialized, const std::vector<FeatureSpec>& features) {
  return parse_features(with_shape(serialized, {}, "For a batch, use parse_example."), features);
}

ParsedSequences parse_sequence_example(const Operand<std::string>& serialized, const std::vector<FeatureSpec>& context,
                                       const std::vector<FeatureSpec>& sequences) {
  const Scope scope = serialized.scope();
  const Request of_context(context);
  const Request of_sequences(sequences);
  if (!serialized.shape().has_rank() && of_context.ragged.size() + of_sequences.ragged.size() > 0) {
    throw InvalidArgument("ragged features need the rank of the serialized examples. Give it with ensure_shape.");
  }
  std::vector<bool> may_be_missing;
  of_sequences.for_each_dense([&](const FeatureSpec& feature) {
    if (feature.default_value.size() > 0) {
      throw InvalidArgument("sequence {:?} cannot have a default value. Set allow_missing instead.", feature.name);
    }
    may_be_missing.push_back(feature.allow_missing);
  });
  Tensor flags(DType::boolean, {std::ssize(may_be_missing)});
  std::ranges::copy(may_be_missing, flags.values<bool>().begin());
  std::vector<AnyOperand> inputs = first_inputs(serialized);
  of_context.add_keys(scope, inputs);
  of_sequences.add_keys(scope, inputs);
  inputs.push_back(constant(scope, flags));
  of_context.add_defaults(scope, inputs);
  Outputs outputs(apply_op("ParseSequenceExampleV2", inputs, sequence_attrs(of_context, of_sequences)));
  const bool is_lone = serialized.shape().is_scalar();
  return {of_context.collect(outputs, false, is_lone), of_sequences.collect(outputs, true, is_lone)};
}

std::vector<AnyOperand> decode_csv(const Operand<std::string>& lines, const std::vector<Tensor>& defaults,
                                   const CsvSyntax& syntax) {
  std::vector<AnyOperand> inputs{lines};
  for (const Tensor& fallback : defaults) inputs.push_back(constant(lines.scope(), fallback));
  return apply_op("DecodeCSV", inputs,
                  {{"field_delim", std::string(1, syntax.delimiter)},
                   {"use_quote_delim", syntax.uses_quotes},
                   {"na_value", syntax.na_value},
                   {"select_cols", syntax.select_columns}})
      .outputs;
}

}  // namespace runnel::data
