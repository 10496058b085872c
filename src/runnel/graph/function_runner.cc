#include "runnel/graph/function_runner.h"

#include <algorithm>
#include <set>

#include "runnel/graph/function_builder.h"
#include "runnel/graph/named_functions.h"
#include "runnel/graph/op_spec.h"
#include "runnel/graph/run_state.h"

namespace runnel {
namespace {

bool is_effect(const Op& op, bool counts_reads) {
  const std::string& name = op.name();
  const OpTraits& traits = op.spec.traits;
  if (traits.blocks) return true;
  if (only_reads_variable(op)) return counts_reads;
  if (!op.signature.is_stateful || traits.is_structure || traits.names_resource) return false;
  const bool makes_dataset =
      op.signature.group == "data" && !op.signature.outputs.empty() && op.signature.outputs[0].name == "handle";
  return !makes_dataset && name != "Assert" && !name.starts_with("LookupTableFind") && !name.starts_with("HashTable");
}

void add_callees(const Node& node, std::vector<FunctionName>& callees) {
  for (const auto& [name, value] : node.attrs) std::ranges::copy(functions_in(value), std::back_inserter(callees));
}

}  // namespace

bool has_effects(const Graph& library, const FunctionName& function, bool counts_reads) {
  std::set<std::string> seen;
  for (std::vector<FunctionName> pending{function}; !pending.empty();) {
    const FunctionName name = std::move(pending.back());
    pending.pop_back();
    if (!seen.insert(name.name).second || !library.find_function(name.name)) continue;
    const std::shared_ptr<const Function> instance = library.function(name);
    for (int id = 0; id < instance->body.node_count(); ++id) {
      if (is_effect(*instance->body.node(id).op, counts_reads)) return true;
      add_callees(instance->body.node(id), pending);
    }
  }
  return false;
}

bool takes_functions(const Op& op) {
  return std::ranges::any_of(op.signature.attrs,
                             [](const AttrDef& attr) { return attr.kind == "func" || attr.kind == "list(func)"; });
}

Tensor FunctionLibrary::copy_of(const Graph& graph) {
  auto library = std::make_shared<FunctionLibrary>();
  for (const std::string& name : graph.function_names()) library->graph.add_function(name, graph.find_function(name));
  return scalar(Variant{std::move(library)});
}

std::shared_ptr<const Graph> FunctionLibrary::in(const Attrs& attrs) {
  if (!attrs.find(attr_name)) {
    throw Unimplemented("an op that calls a function runs only in a graph or a traced function");
  }
  const auto& handle = attrs.get<Tensor>(attr_name);
  const Graph& graph = object_of<FunctionLibrary>(handle).graph;
  return {handle.item<Variant>().object, &graph};
}

void Caller::check_closely() const {
  if (*is_closed) throw Cancelled("the session was closed");
  if (is_abandoned && *is_abandoned) throw Cancelled("the iterator is gone");
  if (deadline && std::chrono::steady_clock::now() >= *deadline) throw DeadlineExceeded("the run timed out");
}

std::shared_ptr<FunctionRunner> FunctionRunner::of(Resources& resources) {
  const auto missing = []() -> std::shared_ptr<Object> { throw FailedPrecondition("no function can run here"); };
  return std::static_pointer_cast<FunctionRunner>(resources.find_or_create(resource_kind, "", "", missing));
}

Caller FunctionRunner::current_caller() const {
  const RunState* run = RunState::current();
  if (run && run->caller) return {&is_closed, run->caller->is_abandoned, run->deadline, run->caller->works_alone};
  return {.is_closed = &is_closed, .deadline = run ? run->deadline : std::nullopt};
}

void FunctionRunner::close() {
  is_closed = true;
  resources.notify();
}

}  // namespace runnel
