#include "runnel/graph/registry.h"

#include <algorithm>
#include <atomic>
#include <memory>

#include "runnel/graph/op_spec.h"
#include "runnel/graph/signature_table.h"

namespace runnel {
namespace {

std::optional<int> index_of(std::string_view name) {
  const std::span<const SignatureLine> lines = signature_lines();
  const auto line = std::ranges::lower_bound(lines, name, {}, &SignatureLine::name);
  if (line == lines.end() || line->name != name) return std::nullopt;
  return static_cast<int>(line - lines.begin());
}

class Registry {
 public:
  Registry() : tables_(builtin_op_tables()), slots_(op_count()) {
    for (const OpTable& table : tables_) {
      for (const OpSpec& spec : table) {
        const std::optional<int> index = index_of(spec.name);
        if (!index) throw Internal("op '{}' is implemented, but no .ops file declares it", spec.name);
        if (std::exchange(slots_[*index].spec, &spec)) throw Internal("op '{}' is implemented twice", spec.name);
      }
    }
  }

  const Op& at(int index) {
    if (index < 0 || index >= std::ssize(slots_)) throw_no_such_index(index);
    const Op* op = slots_[index].op.load(std::memory_order_acquire);
    return op ? *op : parse(index);
  }

 private:
  struct Slot {
    const OpSpec* spec = nullptr;
    std::atomic<const Op*> op = nullptr;
  };

  [[noreturn]] static void throw_no_such_index(int index) {
    throw OutOfRange("there is no op number {}: there are {} ops", index, op_count());
  }

  /// Threads that race each parse the line, and all use the first result.
  const Op& parse(int index) {
    Slot& slot = slots_[index];
    auto fresh = std::make_unique<const Op>(
        Op{parse_signature(signature_lines()[index].text), slot.spec ? *slot.spec : unimplemented_});
    const Op* first = nullptr;
    return slot.op.compare_exchange_strong(first, fresh.get(), std::memory_order_acq_rel) ? *fresh.release() : *first;
  }

  std::vector<OpTable> tables_;
  std::vector<Slot> slots_;
  OpSpec unimplemented_;
};

}  // namespace

int op_count() { return static_cast<int>(signature_lines().size()); }

const Op& op_at(int index) {
  // Never destroyed, since graphs and threads that outlive `main` still point to their ops.
  static auto* const registry = new Registry;
  return registry->at(index);
}

const Op* find_op(std::string_view name) {
  const std::optional<int> index = index_of(name);
  return index ? &op_at(*index) : nullptr;
}

const Op& op_named(std::string_view name) {
  const Op* op = find_op(name);
  if (!op) throw NotFound("there is no op called '{}'", name);
  return *op;
}

}  // namespace runnel
