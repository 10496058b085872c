#include "runnel/ops/data/lineage.h"

#include <algorithm>
#include <set>

#include "runnel/graph/bound_op.h"

namespace runnel::datasets {
namespace {

/// The input of the op's signature that each argument belongs to.
std::vector<const ArgDef*> parameters_of(const Dataset& dataset) {
  std::vector<const ArgDef*> parameters;
  for (const ArgDef& input : dataset.op->signature.inputs) {
    parameters.insert(parameters.end(), expand_args(std::span(&input, 1), *dataset.attrs).size(), &input);
  }
  return parameters;
}

void add_stages(const Dataset& dataset, std::set<const Dataset*>& seen, std::vector<const Dataset*>& stages) {
  if (!seen.insert(&dataset).second) return;
  for (const DatasetPtr& input : upstream_of(dataset)) add_stages(*input, seen, stages);
  stages.push_back(&dataset);
}

}  // namespace

std::string_view transformation_of(std::string_view op_name) {
  constexpr std::string_view prefix = "Experimental";
  if (op_name.starts_with(prefix)) op_name.remove_prefix(prefix.size());
  const size_t last_letter = op_name.find_last_not_of("0123456789");
  if (last_letter < op_name.size() && last_letter + 1 < op_name.size() && op_name[last_letter] == 'V') {
    op_name = op_name.substr(0, last_letter);
  }
  return op_name.ends_with("Dataset") ? op_name.substr(0, op_name.rfind("Dataset")) : op_name;
}

bool is_one_of(const Op& op, std::initializer_list<std::string_view> transformations) {
  return std::ranges::count(transformations, transformation_of(op.name())) > 0;
}

std::vector<std::string_view> argument_names(const Dataset& dataset) {
  std::vector<std::string_view> names;
  for (const ArgDef* parameter : parameters_of(dataset)) names.emplace_back(parameter->name);
  return names;
}

const Tensor& argument_of(const Dataset& dataset, std::string_view name) {
  const std::vector<std::string_view> names = argument_names(dataset);
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) throw Internal("{} has no input '{}'", dataset.op->name(), name);
  return dataset.arguments[found - names.begin()];
}

std::vector<DatasetPtr> upstream_of(const Dataset& dataset) {
  const std::vector<const ArgDef*> parameters = parameters_of(dataset);
  std::vector<DatasetPtr> inputs;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i]->dtype == DType::variant) inputs.push_back(dataset_in(dataset.arguments[i]));
  }
  return inputs;
}

std::vector<const Dataset*> stages_of(const Dataset& dataset) {
  std::set<const Dataset*> seen;
  std::vector<const Dataset*> stages;
  add_stages(dataset, seen, stages);
  return stages;
}

Tensor handle_to(const DatasetPtr& dataset) { return scalar(Variant{std::const_pointer_cast<Dataset>(dataset)}); }

DatasetPtr make_dataset(const KernelContext& c, const Op& op, Attrs attrs, std::vector<Tensor> arguments) {
  std::vector<ArgType> types;
  std::vector<KernelContext::Input> inputs;
  for (Tensor& argument : arguments) {
    types.push_back({argument.dtype()});
    inputs.push_back({&argument, false});
  }
  OpState state;
  Tensor handle;
  BoundOp(op, resolve_attrs(op.signature, types, std::move(attrs)))
      .run({c.pool(), c.resources(), "", &state}, inputs, {&handle, 1});
  return dataset_in(handle);
}

}  // namespace runnel::datasets
