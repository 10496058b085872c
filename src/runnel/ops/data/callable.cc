#include "runnel/ops/data/callable.h"

#include <algorithm>
#include <set>

#include "runnel/graph/function_builder.h"
#include "runnel/graph/op_spec.h"

namespace runnel::datasets {
namespace {

// A pipeline whose elements are datasets from elsewhere could bring new functions for ever.
constexpr size_t max_cached_functions = 256;

bool is_effect(const Op& op) {
  const std::string& name = op.name();
  const OpTraits& traits = op.spec.traits;
  if (traits.blocks) return true;
  if (!op.signature.is_stateful || traits.is_structure || traits.names_resource || only_reads_variable(op)) {
    return false;
  }
  const bool makes_dataset =
      op.signature.group == "data" && !op.signature.outputs.empty() && op.signature.outputs[0].name == "handle";
  return !makes_dataset && name != "Assert" && !name.starts_with("LookupTableFind") && !name.starts_with("HashTable");
}

void add_callees(const Node& node, std::vector<FunctionName>& callees) {
  for (const auto& [name, value] : node.attrs) {
    if (const auto* one = value.as<FunctionName>()) callees.push_back(*one);
    if (const auto* many = value.as<std::vector<FunctionName>>()) {
      callees.insert(callees.end(), many->begin(), many->end());
    }
  }
}

}  // namespace

bool has_effects(const Graph& library, const FunctionName& function) {
  std::set<std::string> seen;
  for (std::vector<FunctionName> pending{function}; !pending.empty();) {
    const FunctionName name = std::move(pending.back());
    pending.pop_back();
    if (!seen.insert(name.name).second || !library.find_function(name.name)) continue;
    const std::shared_ptr<const Function> instance = library.function(name);
    for (int id = 0; id < instance->body.node_count(); ++id) {
      if (is_effect(*instance->body.node(id).op)) return true;
      add_callees(instance->body.node(id), pending);
    }
  }
  return false;
}

std::shared_ptr<PreparedFunction> FunctionCache::prepared(FunctionRunner& runner, const Callable& callable) {
  AttrValue name(callable.name);
  const std::scoped_lock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.library == callable.library.get() && entry.name == name) return entry.function;
  }
  if (entries_.size() == max_cached_functions) entries_.pop_back();
  entries_.push_back({callable.library.get(), std::move(name), runner.prepare(callable.library, callable.name)});
  return entries_.back().function;
}

Tensor BoundFunction::scalar_result(Context& context, Element arguments, DType dtype, std::string_view role) const {
  apply(context, arguments);
  if (arguments.size() != 1) throw InvalidArgument("the {} must give one tensor, not {}", role, arguments.size());
  if (arguments[0].dtype() != dtype || arguments[0].rank() != 0) {
    throw InvalidArgument("the {} must give a scalar of {}, not {}", role, dtype, arguments[0]);
  }
  return std::move(arguments[0]);
}

}  // namespace runnel::datasets
