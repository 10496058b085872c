#include "runnel/train/slots.h"

#include <atomic>
#include <map>
#include <mutex>

#include "runnel/autodiff/forward_ops.h"
#include "runnel/graph/function_builder.h"
#include "runnel/graph/scope.h"
#include "runnel/variables/store.h"

namespace runnel::train {
namespace {

/// The current store, if `variable` is in it.
VariableStore* store_of(const AnyVariable& variable) {
  VariableStore* store = VariableStore::current(variable.scope());
  const std::optional<AnyVariable> namesake = store ? store->find(variable.name()) : std::nullopt;
  return namesake && same_operand(namesake->handle(), variable.handle()) ? store : nullptr;
}

}  // namespace

/// The slots of variables that are in no store.
class Slots::Kept {
 public:
  std::optional<AnyVariable> find(const AnyVariable& variable, std::string_view name) {
    const std::scoped_lock lock(mutex_);
    const Table& table = table_for(variable.scope().environment());
    const auto found = table.find({OperandId(variable.handle()), std::string(name)});
    return found == table.end() ? std::nullopt : std::optional(found->second.slot);
  }

  void add(const AnyVariable& variable, std::string_view name, const AnyVariable& slot) {
    const std::scoped_lock lock(mutex_);
    table_for(variable.scope().environment())
        .emplace(std::pair(OperandId(variable.handle()), std::string(name)), Entry{variable, slot});
  }

 private:
  struct Entry {
    AnyVariable owner;  // Keeps the address in an eager key from being reused.
    AnyVariable slot;
  };
  using Table = std::map<std::pair<OperandId, std::string>, Entry>;

  Table& table_for(Environment& environment) {
    auto* graph = dynamic_cast<Graph*>(&environment);
    Table& table = tables_[graph];
    // A new graph may have the address of one that is gone, but it has never been asked for this name.
    if (graph && graph->unique_name(mark_) == mark_) table.clear();
    return table;
  }

  static std::string new_mark() {
    static std::atomic<uint64_t> count = 0;
    return fmt::format("_slots_{}", ++count);
  }

  std::mutex mutex_;
  std::map<const Graph*, Table> tables_;  // Eager variables are under null. The graphs may be gone.
  std::string mark_ = new_mark();
};

Slots::Slots(std::string owner) : owner_(std::move(owner)), kept_(std::make_shared<Kept>()) {}

std::string Slots::name_of(const AnyVariable& variable, std::string_view name) const {
  return fmt::format("{}/{}{}{}", variable.name(), owner_, name.empty() ? "" : "/", name);
}

std::optional<AnyVariable> Slots::find(const AnyVariable& variable, std::string_view name) const {
  const VariableStore* store = store_of(variable);
  return store ? store->find(name_of(variable, name)) : kept_->find(variable, name);
}

AnyVariable Slots::get(const AnyVariable& variable, std::string_view name,
                       FunctionRef<AnyOperand()> initial_value) const {
  if (const std::optional<AnyVariable> found = find(variable, name)) return *found;
  const OutsideFunctions lasting;
  const NoControlDependencies unordered(variable.scope());
  const HoldExactName hold(variable.scope());
  const AnyOperand value = initial_value();
  const std::string full_name = name_of(variable, name);
  VariableRole role{.trainable = false, .local = variable.role().local};
  // The slots of a variable's parts are saved as one too, so that they can be restored into other parts.
  if (variable.role().part && value.shape() == variable.shape()) {
    role.part = variable.role().part;
    role.part->whole_name += full_name.substr(variable.name().size());
  }
  AnyVariable slot(value, full_name, std::move(role));
  if (!store_of(variable)) kept_->add(variable, name, slot);
  return slot;
}

}  // namespace runnel::train
