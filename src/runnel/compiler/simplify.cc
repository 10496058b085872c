#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "runnel/base/hash.h"
#include "runnel/base/hash_index.h"
#include "runnel/compiler/passes.h"

namespace runnel {
namespace {

using Kind = Instruction::Kind;

// A larger result is cheaper to compute into the arena than to keep, unless its inputs were as large.
constexpr size_t max_folded_bytes = size_t{1} << 20;

size_t hash_of(const Instruction& instruction) {
  size_t hash = std::hash<const Op*>()(instruction.source);
  for (const AttrDef& attr : instruction.source->signature.attrs) {
    hash = hash_combine(hash, instruction.op->attrs().at(attr.name).hash());
  }
  for (const ValueId id : instruction.inputs) hash = hash_combine(hash, id);
  return hash;
}

/// Attributes whose names start with an underscore are notes for TensorFlow's own tools.
bool same_attrs(const Instruction& a, const Instruction& b) {
  return std::ranges::all_of(a.source->signature.attrs, [&](const AttrDef& attr) {
    return a.op->attrs().at(attr.name) == b.op->attrs().at(attr.name);
  });
}

class Simplifier {
 public:
  Simplifier(Program& program, Resources& resources, ThreadPool& pool)
      : program_(program), resources_(resources), pool_(pool), aliases_(program.values.size()) {
    std::iota(aliases_.begin(), aliases_.end(), 0);
    for (ValueId id = 0; id < std::ssize(aliases_); ++id) {
      if (program_.is_constant(id)) intern(id);
    }
  }

  void simplify_region(Region& region) {
    Available available;
    std::vector<Instruction>& instructions = region.instructions;
    size_t kept = 0;
    for (Instruction& instruction : instructions) {
      resolve_operands(instruction);
      if (drop_forward(instruction) || fold(instruction)) continue;
      if (reuse(instruction, std::span(instructions).first(kept), available)) continue;
      if (instruction.kind == Kind::loop) simplify_loop(instruction);
      if (instruction.kind == Kind::branch) simplify_branch(instruction);
      forget_reads(instruction, available);
      if (Instruction& place = instructions[kept++]; &place != &instruction) place = std::move(instruction);
    }
    instructions.resize(kept);
    if (kept < instructions.capacity() / 2) instructions.shrink_to_fit();
    resolve(region.results);
    region.targets.clear();
  }

 private:
  /// Positions of the instructions whose results a later one may reuse.
  struct Available {
    HashIndex pure;
    // By handle. A constant handle names a variable of its own, but any other may name any variable.
    std::unordered_map<ValueId, size_t> fixed_reads;
    std::unordered_map<ValueId, size_t> other_reads;
  };

  void resolve(std::vector<ValueId>& ids) const {
    for (ValueId& id : ids) {
      if (id != no_value) id = aliases_[id];
    }
  }

  /// The order is fixed already, so an edge matters only for its deadness, or to cut strands by.
  void resolve_operands(Instruction& instruction) const {
    resolve(instruction.inputs);
    resolve(instruction.after);
    std::erase_if(instruction.after, [&](ValueId id) {
      if (id == no_value || program_.is_constant(id)) return true;
      return !program_.blocks && (instruction.runs_when_dead || !program_.values[id].may_be_dead);
    });
    std::ranges::sort(instruction.after);
    instruction.after.erase(std::ranges::unique(instruction.after).begin(), instruction.after.end());
  }

  void intern(ValueId id) {
    const Value& value = program_.values[id];
    const bool is_handle = value.constant.dtype() == DType::resource && value.constant.size() == 1;
    const size_t hash = is_handle ? std::hash<Object*>()(value.constant.item<Resource>().object.get())
                                  : AttrValue(value.constant).hash();
    const auto is_same = [&](ValueId other) {
      return program_.values[other].type == value.type && identical(program_.values[other].constant, value.constant);
    };
    aliases_[id] = constants_.find(hash, is_same).value_or(id);
    if (aliases_[id] == id) constants_.insert(hash, id);
  }

  /// An identity that follows a `Switch` goes too: whatever waited for it now waits for that one output.
  bool drop_forward(const Instruction& instruction) {
    if (instruction.kind != Kind::forward || !instruction.after.empty()) return false;
    const bool needs_token = program_.blocks || program_.values[instruction.token].may_be_dead;
    if (needs_token && instruction.inputs.size() > 1) return false;
    for (size_t i = 0; i < instruction.outputs.size(); ++i) aliases_[instruction.outputs[i]] = instruction.inputs[i];
    aliases_[instruction.token] = instruction.inputs.empty() ? no_value : instruction.inputs[0];
    return true;
  }

  bool fold(const Instruction& instruction) {
    if (instruction.kind != Kind::op || !instruction.after.empty()) return false;
    const bool names_one_resource = instruction.op->traits().names_resource &&
                                    instruction.op->attrs().get_or<std::string>("shared_name", "") != anonymous_name;
    if (!instruction.is_pure() && !names_one_resource) return false;
    std::vector<Tensor> inputs;
    size_t input_bytes = 0;
    for (const ValueId id : instruction.inputs) {
      if (!program_.is_constant(id)) return false;
      input_bytes += inputs.emplace_back(program_.values[id].constant).byte_size();
    }
    const std::optional<std::vector<Tensor>> outputs =
        instruction.op->fold(std::move(inputs), std::max(max_folded_bytes, input_bytes),
                             {pool_, resources_, instruction.name, instruction.state});
    if (!outputs) return false;
    for (size_t i = 0; i < outputs->size(); ++i) {
      Value& value = program_.values[instruction.outputs[i]];
      value.constant = (*outputs)[i];
      value.may_be_dead = false;
      intern(instruction.outputs[i]);
    }
    aliases_[instruction.token] = no_value;
    return true;
  }

  bool reuse(const Instruction& instruction, std::span<const Instruction> kept, Available& available) {
    if (instruction.kind != Kind::op) return false;
    const auto reuse_if_equal = [&](size_t position) {
      const Instruction& earlier = kept[position];
      if (earlier.source != instruction.source || earlier.inputs != instruction.inputs ||
          earlier.after != instruction.after || !same_attrs(earlier, instruction)) {
        return false;
      }
      for (size_t i = 0; i < earlier.outputs.size(); ++i) aliases_[instruction.outputs[i]] = earlier.outputs[i];
      aliases_[instruction.token] = earlier.token;
      return true;
    };
    if (instruction.reads_variable() && !program_.blocks) {
      auto& reads = program_.is_constant(instruction.inputs[0]) ? available.fixed_reads : available.other_reads;
      const auto [entry, is_first] = reads.try_emplace(instruction.inputs[0], kept.size());
      if (!is_first && reuse_if_equal(entry->second)) return true;
      entry->second = kept.size();
    } else if (instruction.is_pure()) {
      const size_t hash = hash_of(instruction);
      if (available.pure.find(hash, reuse_if_equal)) return true;
      available.pure.insert(hash, static_cast<int>(kept.size()));
    }
    return false;
  }

  /// Forgets what `instruction` may make stale.
  void forget_reads(const Instruction& instruction, Available& available) const {
    if (instruction.is_pure() || instruction.only_reads_variable()) return;
    // Iterating over a dataset runs its functions.
    bool may_write_any = instruction.kind != Kind::op || instruction.source->signature.group == "data";
    bool may_write_some = may_write_any;
    for (const ValueId id : instruction.inputs) {
      if (id == no_value || program_.values[id].type.dtype != DType::resource) continue;
      may_write_some = true;
      may_write_any |= !program_.is_constant(id);
      available.fixed_reads.erase(id);
    }
    if (may_write_any) forget(available.fixed_reads);
    if (may_write_some) forget(available.other_reads);
    // A value that was read from a ref changes under those who use it.
    if (instruction.may_write_ref()) forget(available.pure);
  }

  /// `clear` would keep the buckets, and sweep them again at every call.
  template <class Table>
  static void forget(Table& table) {
    table = Table();
  }

  /// A list stays a parameter, so that the branch becomes its sole holder and can change it in place.
  void simplify_branch(Instruction& branch) {
    for (size_t i = branch.parameters.size(); i-- > 0;) {
      const ValueId input = branch.inputs[i + 1];
      if (program_.values[input].type.dtype == DType::variant || program_.values[input].may_be_dead) continue;
      aliases_[branch.parameters[i]] = input;
      erase_at(branch.parameters, i);
      erase_at(branch.inputs, i + 1);
    }
    for (Region& region : branch.regions) simplify_region(region);
  }

  void simplify_loop(Instruction& loop) {
    if (loop.has_test()) bypass_unchanged_parameters(loop);
    for (Region& region : loop.regions) simplify_region(region);
    hoist(loop);
  }

  void bypass_unchanged_parameters(Instruction& loop) {
    Region& body = loop.regions[Instruction::body];
    std::unordered_map<ValueId, ValueId> origins;
    const auto origin_of = [&](ValueId id) { return origins.contains(id) ? origins[id] : id; };
    for (const Instruction& instruction : body.instructions) {
      if (instruction.kind != Kind::forward) continue;
      for (size_t i = 0; i < instruction.inputs.size(); ++i)
        origins[instruction.outputs[i]] = origin_of(instruction.inputs[i]);
    }
    for (size_t i = loop.parameters.size(); i-- > 0;) {
      if (origin_of(body.results[i]) != loop.parameters[i] || program_.values[loop.outputs[i]].may_be_dead) continue;
      aliases_[loop.parameters[i]] = loop.inputs[i];
      if (program_.blocks) continue;  // What uses the output still has to wait for the loop.
      aliases_[loop.outputs[i]] = loop.inputs[i];
      for (std::vector<ValueId>* ids : {&loop.parameters, &loop.inputs, &loop.outputs, &body.results})
        erase_at(*ids, i);
    }
  }

  /// Stops at the first effect, since an error in hoisted work would otherwise come before it.
  static void hoist(Instruction& loop) {
    std::vector<Instruction>& body = loop.regions[Instruction::body].instructions;
    if (loop.may_write_ref()) return;
    std::unordered_set<ValueId> varying(loop.parameters.begin(), loop.parameters.end());
    std::vector<Instruction> kept;
    bool seen_effect = false;
    for (Instruction& instruction : body) {
      bool is_invariant = instruction.is_pure() && !seen_effect;
      for_each_use(instruction, [&](ValueId id) { is_invariant &= !varying.contains(id); });
      if (is_invariant) {
        loop.regions[Instruction::hoisted].instructions.push_back(std::move(instruction));
        continue;
      }
      seen_effect |= any_within(instruction, [](const Instruction& inner) {
        return inner.kind == Kind::call || (inner.kind == Kind::op && !inner.is_pure() && !inner.reads_variable());
      });
      for_each_definition(instruction, [&](ValueId id) { varying.insert(id); });
      kept.push_back(std::move(instruction));
    }
    body = std::move(kept);
  }

  static void erase_at(std::vector<ValueId>& ids, size_t index) {
    ids.erase(ids.begin() + static_cast<ptrdiff_t>(index));
  }

  Program& program_;
  Resources& resources_;
  ThreadPool& pool_;
  std::vector<ValueId> aliases_;
  HashIndex constants_;
};

}  // namespace

void simplify(Program& program, Resources& resources, ThreadPool& pool) {
  Simplifier(program, resources, pool).simplify_region(program.main);
}

}  // namespace runnel
