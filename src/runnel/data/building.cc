#include "runnel/data/building.h"

#include "runnel/data/sources.h"
#include "runnel/graph/function_runner.h"
#include "runnel/graph/sources.h"
#include "runnel/graph/spec_attrs.h"
#include "runnel/variables/element_keys.h"

namespace runnel::data {

AnyArgument::AnyArgument(const AnyOperand& operand) {
  if (operand.is_eager()) {
    value_ = operand.tensor().retained();
  } else {
    operand_ = operand;
  }
}

AnyOperand AnyArgument::operand(Scope scope, DType dtype) const {
  AnyOperand result = value_.valid() ? constant(scope, value_) : operand_;
  if (dtype == DType::int64 && result.dtype() == DType::int32) {
    result = apply_op("Cast", {result}, {{"DstT", dtype}}).outputs[0];
  }
  if (dtype != DType::invalid && result.dtype() != dtype) {
    throw InvalidArgument("a dataset was given {} where it takes {}", result, dtype);
  }
  return result;
}

BuiltDataset apply_dataset_op(Scope scope, std::string_view name, const Operands& inputs, std::vector<TensorSpec> specs,
                              Attrs attrs) {
  if (specs.empty()) throw InvalidArgument("a dataset's elements need at least one component");
  for (const AttrDef& attr : op_named(name).signature.attrs) {
    if (attr.name.ends_with("output_types")) attrs = spec_attrs(specs, std::move(attrs), attr.name);
  }
  return {apply_op(scope, name, inputs, std::move(attrs)).outputs[0], std::move(specs)};
}

bool lasts_across_runs(Scope scope) {
  return !scope.environment().is_eager() && !FunctionBuilder::tracing(scope.environment());
}

Attrs lasting_state(Scope scope) { return lasts_across_runs(scope) ? Attrs{{"_keeps_state", true}} : Attrs(); }

void add_seeds(Scope scope, const ShuffleOptions& options, Operands& inputs) {
  // Two uses of one fixed order, as in a split by `take` and `skip`, must agree in every graph and process.
  if (options.seed || !options.reshuffle) {
    constexpr int64_t python_first_seed = 87654321;
    inputs.push_back(constant(scope, python_first_seed));
    inputs.push_back(constant(scope, options.seed.value_or(0)));
  } else {
    const Operands halves = apply_op("Unpack", {dataset_key(scope)}, {{"num", 2}}).outputs;
    inputs.insert(inputs.end(), halves.begin(), halves.end());
  }
  inputs.push_back(apply_op(scope, "DummySeedGenerator").outputs[0]);
}

std::vector<DType> types_of(const Operands& operands) {
  std::vector<DType> types;
  for (const AnyOperand& operand : operands) types.push_back(operand.dtype());
  return types;
}

OpFunctions::OpFunctions(Scope scope) : scope_(current_environment(scope.environment())) {
  if (auto* graph = dynamic_cast<Graph*>(&scope_.environment())) {
    library_ = &library_of(*graph);
  } else {
    own_library_ = scalar(Variant{std::make_shared<FunctionLibrary>()});
    library_ = &object_of<FunctionLibrary>(own_library_).graph;
  }
}

OpFunctions::Traced OpFunctions::trace(std::string_view name, const std::vector<TensorSpec>& specs,
                                       const FlatFunction& f) {
  std::vector<ValueInfo> parameters;
  for (const TensorSpec& spec : specs) parameters.push_back({.dtype = spec.dtype, .shape = spec.shape});
  FunctionBuilder builder(scope_.environment(), *library_);
  builder.trace(parameters, [&](std::span<const AnyOperand> arguments) {
    const ElementKeys unseeded;
    return f(arguments);
  });
  Traced traced{.captured = builder.captured()};
  for (const AnyOperand& result : builder.results()) traced.results.push_back({result.dtype(), result.shape()});
  traced.name = builder.finish(name, traced.captured);
  traced.needs_order = has_effects(*library_, traced.name, /*counts_reads=*/true);
  return traced;
}

OpFunctions::Traced OpFunctions::trace_with_seeds(std::string_view name, BuiltDataset& input, const FlatFunction& f) {
  std::vector<TensorSpec> specs = input.specs;
  specs.push_back({DType::int64, {}});
  bool draws = false;
  Traced traced = trace(name, specs, [&](std::span<const AnyOperand> arguments) {
    const ElementKeys keys(arguments.back());
    Operands results = f(arguments.first(arguments.size() - 1));
    draws = keys.were_used();
    return results;
  });
  if (draws) {
    input = apply_dataset_op(scope_, "ZipDataset", {input.handle, random_numbers().handle(scope_)}, specs);
  } else {
    traced.captured.insert(traced.captured.begin(), constant(scope_, int64_t{0}));
  }
  return traced;
}

Attrs OpFunctions::attrs() const {
  return own_library_.valid() ? Attrs{{FunctionLibrary::attr_name, own_library_}} : Attrs();
}

}  // namespace runnel::data
