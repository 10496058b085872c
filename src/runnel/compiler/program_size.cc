#include "runnel/compiler/program_size.h"

#include "runnel/graph/named_functions.h"
#include "runnel/graph/op_spec.h"

namespace runnel {

void check_value_count(double count) {
  constexpr int max_values = 10'000'000;  // The largest real models make a few hundred thousand.
  if (count > max_values) {
    throw ResourceExhausted("with its functions inlined, the graph has more than {} values", max_values);
  }
}

double InlinedSizes::of(const Graph& library, const FunctionName& function, int depth) {
  // A recursive call stays a call, and finds the zero that is put here.
  if (const auto [known, is_new] = sizes_.try_emplace(function.name, 0); !is_new || depth > max_nesting) {
    return known->second;
  }
  std::shared_ptr<const Function> instance;
  try {
    instance = library.function(function);
  } catch (const Error&) {
    return 0;  // It is an error only if a run reaches it.
  }
  double size = instance->body.node_count();
  for (int id = 0; id < instance->body.node_count(); ++id) {
    const Node& node = instance->body.node(id);
    if (!node.op->spec.traits.is_structure) continue;
    for (const auto& [name, value] : node.attrs) {
      for (const FunctionName& callee : functions_in(value)) size += of(library, callee, depth + 1);
    }
  }
  return sizes_[function.name] = size;
}

}  // namespace runnel
