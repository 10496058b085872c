#include "runnel/train/replication.h"

#include "runnel/functions/masks.h"
#include "runnel/train/numbers.h"
#include "runnel/variables/store_state.h"

namespace runnel::train {
namespace {

Gradient whole_gradient(const Gradient& own, const VariablePart& part) {
  if (!own.is_sparse()) return with_shape(distributed::all_gather(own.dense()), part.whole_shape);
  const IndexedSlices& slices = own.slices();
  return IndexedSlices{distributed::all_gather(slices.values), distributed::all_gather(slices.indices + part.start[0]),
                       constant<int64_t>(slices.values.scope(), part.whole_shape)};
}

Gradient own_gradient(const Gradient& whole, const VariablePart& part, const Shape& shape) {
  const int64_t begin = part.start[0];
  if (!whole.is_sparse()) return whole.dense()[Slice{begin, begin + shape[0]}];
  const AnyOperand rows = whole.slices().indices - begin;
  const AnyOperand is_own = math::logical_and(rows >= 0, rows < shape[0]);
  return IndexedSlices{boolean_mask(whole.slices().values, is_own), boolean_mask(rows, is_own),
                       constant<int64_t>(rows.scope(), shape)};
}

/// Ranks with seeds of their own keep them, and so draw other numbers than each other.
std::vector<AnyVariable> with_those_of_store(std::vector<AnyVariable> variables) {
  const VariableStore* store = VariableStore::current(variables[0].scope());
  if (!store) return variables;
  for (const AnyVariable& variable : store->all()) {
    if (!store->state().counter_starts.contains(variable.name())) variables.push_back(variable);
  }
  return variables;
}

}  // namespace

bool Replication::is_first_use(const AnyVariable& variable) {
  if (variable.handle().is_eager()) {
    const std::scoped_lock lock(mutex_);
    return eager_variables_.emplace(OperandId(variable.handle()), variable).second;
  }
  // A variable that was loaded gets its value from elsewhere.
  if (!is_initializer(variable.initializer())) return false;
  const Node& handle = *variable.handle().endpoint().node;
  const std::string mark = handle.name + "/_is_replicated";
  return handle.graph->unique_name(mark) == mark;
}

void Replication::start_alike(const std::vector<AnyVariable>& variables) {
  const Scope scope = variables[0].scope();
  std::vector<AnyVariable> added;
  std::vector<NodeRef> initializers;
  for (const AnyVariable& variable : with_those_of_store(variables)) {
    if (!is_first_use(variable)) continue;
    added.push_back(variable);
    initializers.emplace_back(variable.initializer());
  }
  if (added.empty()) return;
  const AtTopLevel top(scope);
  const ControlDependencies after(scope, {run_after(scope, initializers)});
  add_to_initializer(scope, distributed::broadcast_variables(scope, added));
}

std::vector<Gradient> transform_whole_tables(const GradientTransform& transform, std::vector<Gradient> gradients,
                                             const std::vector<AnyVariable>& variables) {
  for (size_t i = 0; i < variables.size(); ++i) {
    const std::optional<VariablePart>& part = variables[i].role().part;
    if (part && part->is_shard) gradients[i] = whole_gradient(gradients[i], *part);
  }
  gradients = transform(std::move(gradients));
  for (size_t i = 0; i < std::min(variables.size(), gradients.size()); ++i) {
    const std::optional<VariablePart>& part = variables[i].role().part;
    if (!part || !part->is_shard || !gradients[i].valid()) continue;
    gradients[i] = own_gradient(gradients[i], *part, variables[i].shape());
  }
  return gradients;
}

void check_not_shard(const AnyVariable& variable, std::string_view optimizer) {
  if (!is_shard(variable)) return;
  throw Unimplemented("{} needs all of table '{}', of which each rank has a shard. Use another optimizer for it.",
                      optimizer, variable.name());
}

}  // namespace runnel::train
