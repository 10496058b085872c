#include "runnel/graph/registry.h"

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "runnel/base/name_table.h"
#include "runnel/graph/bound_op.h"
#include "runnel/graph/custom_op.h"
#include "runnel/graph/signature_table.h"

namespace runnel {
namespace {

NameTable<int> index_names() {
  NameTable<int> indices;
  int index = 0;
  for (const SignatureLine& line : signature_lines()) indices.add(line.name, index++);
  return indices;
}

std::optional<int> index_of(std::string_view name) {
  static const auto* const indices = new NameTable<int>(index_names());  // Never destroyed, like the ops.
  const int* index = indices->find(name);
  return index ? std::optional(*index) : std::nullopt;
}

int builtin_count() { return static_cast<int>(signature_lines().size()); }

class Registry {
 public:
  Registry() : tables_(builtin_op_tables()), slots_(builtin_count()) {
    for (const OpTable& table : tables_) {
      for (const OpSpec& spec : table) {
        const std::optional<int> index = index_of(spec.name);
        if (!index) throw Internal("op '{}' is implemented, but no .ops file declares it", spec.name);
        if (std::exchange(slots_[*index].spec, &spec)) throw Internal("op '{}' is implemented twice", spec.name);
      }
    }
  }

  const Op& at(int index) {
    const Op* op = slots_[index].op.load(std::memory_order_acquire);
    return op ? *op : parse(index);
  }

 private:
  struct Slot {
    const OpSpec* spec = nullptr;
    std::atomic<const Op*> op = nullptr;
  };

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

/// The ops that the program has registered.
class CustomOps {
 public:
  static CustomOps& instance() {
    static auto* const ops = new CustomOps;  // Never destroyed, like the built-in ones.
    return *ops;
  }

  const Op& add(Signature signature, OpSpec spec) {
    const std::scoped_lock lock(mutex_);
    if (index_of(signature.name) || by_name_.contains(signature.name)) {
      throw AlreadyExists("there is already an op called '{}'. Give this one another name.", signature.name);
    }
    OpSpec& kept = specs_.emplace_back(std::move(spec));
    const Op& op = ops_.emplace_back(Op{std::move(signature), kept});
    kept.name = op.name();
    by_name_.emplace(op.name(), &op);
    return op;
  }

  int count() {
    const std::scoped_lock lock(mutex_);
    return static_cast<int>(ops_.size());
  }

  const Op& at(int index) {
    const std::scoped_lock lock(mutex_);
    return ops_[index];
  }

  const Op* find(std::string_view name) {
    const std::scoped_lock lock(mutex_);
    const auto found = by_name_.find(name);
    return found == by_name_.end() ? nullptr : found->second;
  }

 private:
  std::mutex mutex_;
  std::deque<OpSpec> specs_;
  std::deque<Op> ops_;
  std::map<std::string_view, const Op*> by_name_;
};

const Op& custom_op_at(int index) {
  if (index < 0 || index >= op_count())
    throw OutOfRange("there is no op number {}: there are {} ops", index, op_count());
  return CustomOps::instance().at(index - builtin_count());
}

}  // namespace

const Op& register_op(std::string_view signature, OpSpec spec) {
  Signature parsed = parse_signature(signature);
  // TensorFlow refuses a list of ops with any other name in it.
  if (parsed.name[0] < 'A' || parsed.name[0] > 'Z') {
    throw InvalidArgument("an op's name must start with a capital letter, and '{}' does not", parsed.name);
  }
  if (!spec.name.empty() && spec.name != parsed.name) {
    throw InvalidArgument("the spec is called '{}', but the signature is that of '{}'", spec.name, parsed.name);
  }
  if (spec.traits.is_structure)
    throw InvalidArgument("op {} cannot be a structure: only built-in ops are", parsed.name);
  if (!has_kernel(Op{parsed, spec})) throw InvalidArgument("op {} needs a kernel or work to run", parsed.name);
  if (!spec.kernel && !spec.shape) throw InvalidArgument("op {} has no kernel, and so needs a shape rule", parsed.name);
  return CustomOps::instance().add(std::move(parsed), std::move(spec));
}

int op_count() { return builtin_count() + CustomOps::instance().count(); }

const Op& op_at(int index) {
  if (index < 0 || index >= builtin_count()) return custom_op_at(index);
  // Never destroyed, since graphs and threads that outlive `main` still point to their ops.
  static auto* const registry = new Registry;
  return registry->at(index);
}

const Op* find_op(std::string_view name) {
  const std::optional<int> index = index_of(name);
  return index ? &op_at(*index) : CustomOps::instance().find(name);
}

bool is_custom(const Op& op) { return CustomOps::instance().find(op.name()) != nullptr; }

const Op& op_named(std::string_view name) {
  const Op* op = find_op(name);
  if (!op) throw NotFound("there is no op called '{}'", name);
  return *op;
}

}  // namespace runnel
