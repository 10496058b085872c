// The dataset that parses batches of `Example` messages. It is a parallel map whose function is built here.

#include <map>

#include "runnel/graph/call.h"
#include "runnel/graph/function_builder.h"
#include "runnel/ops/data/stages.h"

namespace runnel {
namespace datasets {
namespace {

using Strings = std::vector<std::string>;

/// One component for each feature, in the order of their keys. A sparse or ragged one is a variant.
Operands parse(const Attrs& attrs, std::span<const AnyOperand> arguments) {
  const Scope scope = arguments[0].scope();
  const auto& sparse_keys = attrs.get<Strings>("sparse_keys");
  const auto& dense_keys = attrs.get<Strings>("dense_keys");
  const auto ragged_keys = attrs.get_or<Strings>("ragged_keys", {});
  const auto keys = [&](const Strings& names) {
    return scope.environment().constant(Tensor::from<std::string>(names, {std::ssize(names)}));
  };
  Operands inputs{arguments[0], keys({}), keys(sparse_keys), keys(dense_keys), keys(ragged_keys)};
  inputs.insert(inputs.end(), arguments.begin() + 1, arguments.end());
  Attrs parsing{{"num_sparse", std::ssize(sparse_keys)}};
  parsing.set("dense_shapes", attrs.at("dense_shapes"));
  for (const char* name : {"sparse_types", "Tdense", "ragged_value_types", "ragged_split_types"}) {
    parsing.set(name, attrs.get_or<std::vector<DType>>(name, {}));
  }
  const Operands parsed = apply_op("ParseExampleV2", inputs, std::move(parsing)).outputs;

  std::map<std::string, AnyOperand> features;
  const auto add = [&](const std::string& key, const AnyOperand& feature) {
    if (!features.emplace(key, feature).second) throw InvalidArgument("feature '{}' is asked for twice", key);
  };
  const size_t sparse = sparse_keys.size();
  const size_t first_ragged = 3 * sparse + dense_keys.size();
  if (parsed.size() != first_ragged + 2 * ragged_keys.size()) throw InvalidArgument("each key must have one type");
  for (size_t i = 0; i < sparse; ++i) {
    add(sparse_keys[i], apply_op("SerializeSparse", {parsed[i], parsed[sparse + i], parsed[2 * sparse + i]},
                                 {{"out_type", DType::variant}})
                            .outputs[0]);
  }
  for (size_t i = 0; i < dense_keys.size(); ++i) add(dense_keys[i], parsed[3 * sparse + i]);
  for (size_t i = 0; i < ragged_keys.size(); ++i) {
    const Operands ragged{parsed[first_ragged + ragged_keys.size() + i], parsed[first_ragged + i]};
    add(ragged_keys[i], apply_op("RaggedTensorToVariant", ragged, {{"batched_input", false}}).outputs[0]);
  }
  Operands results;
  for (const auto& [key, feature] : features) results.push_back(feature);
  return results;
}

Source parse_examples(Arguments& a) {
  const Element defaults = a.element("dense_defaults");
  std::vector<ValueInfo> parameters{{.dtype = DType::string}};
  for (const Tensor& value : defaults) parameters.push_back({.dtype = value.dtype()});
  const auto library = std::make_shared<Graph>();
  FunctionBuilder builder(*library, *library);
  builder.trace(parameters, [&](std::span<const AnyOperand> arguments) { return parse(a.attrs(), arguments); });
  const Callable callable{library, builder.finish("parse_examples", {}), defaults};
  const TransformMaker make = [callable](Context& opening) -> Transform {
    return [f = BoundFunction(opening, callable)](Context& context, Element& element) {
      for (Tensor& messages : element) messages = messages.reshaped({messages.size()});
      f.apply(context, element);
      return Verdict::keep;
    };
  };
  return {{transforming(a.input(), make, a.positive_or_automatic("num_parallel_calls"), a.has_effects()),
           count_from(a.input())}};
}

}  // namespace
}  // namespace datasets

OpTable dataset_example_ops() {
  OpTable table;
  datasets::add_dataset_ops(table, {"ParseExampleDataset", "ParseExampleDatasetV2", "ExperimentalParseExampleDataset"},
                            datasets::parse_examples);
  return table;
}

}  // namespace runnel
