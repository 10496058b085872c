#include "runnel/graph/function_runner.h"

#include <algorithm>

#include "runnel/graph/run_state.h"

namespace runnel {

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
