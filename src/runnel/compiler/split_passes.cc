// Finds the loops whose passes share nothing but counters and the places where their results go.

#include <algorithm>
#include <array>
#include <optional>
#include <unordered_map>

#include "runnel/compiler/passes.h"

namespace runnel {
namespace {

using Kind = Instruction::Kind;
using Values = std::unordered_set<ValueId>;

enum class Part : uint8_t { counting, work, storing };

bool is_op(const Instruction& instruction, std::string_view name) {
  return instruction.kind == Kind::op && instruction.source->name() == name;
}

bool reads_array(const Instruction& instruction) { return is_op(instruction, "TensorArrayReadV3"); }
bool writes_array(const Instruction& instruction) { return is_op(instruction, "TensorArrayWriteV3"); }

/// Whether it leaves no trace but its outputs or an error, so that it may run early, or in vain.
bool only_observes(const Instruction& instruction) {
  constexpr std::array<std::string_view, 4> observers{"Assert", "CheckNumerics", "LookupTableFindV2", "ReadFile"};
  return !any_within(instruction, [&](const Instruction& inner) {
    if (inner.kind != Kind::op) return inner.kind == Kind::call;
    return !inner.is_pure() && !inner.only_reads_variable() && std::ranges::count(observers, inner.source->name()) == 0;
  });
}

bool holds_loop(const Instruction& instruction) {
  return any_within(instruction, [](const Instruction& inner) { return inner.kind == Kind::loop; });
}

/// Whether it is an op that is no primitive, and so fuses with nothing.
bool stands_alone(const Instruction& instruction) {
  const OpSpec& spec = instruction.source->spec;
  return spec.kernel && !spec.work && !spec.stages;
}

bool uses_any(const Instruction& instruction, const Values& values) {
  bool uses = false;
  for_each_use(instruction, [&](ValueId id) { uses |= values.contains(id); });
  return uses;
}

void add_uses(const Instruction& instruction, Values& values) {
  for_each_use(instruction, [&](ValueId id) { values.insert(id); });
}

void add_definitions(const Instruction& instruction, Values& values) {
  for_each_definition(instruction, [&](ValueId id) { values.insert(id); });
}

class PassSplitter {
 public:
  PassSplitter(const Program& program, Instruction& loop)
      : program_(program),
        loop_(loop),
        test_(loop.regions[Instruction::test]),
        body_(loop.regions[Instruction::body]),
        parts_(body_.instructions.size(), Part::work) {}

  std::optional<PassSplit> run() {
    if (loop_.max_parallel_passes < 2 || !has_no_effects()) return std::nullopt;
    PassSplit split{.counters = find_counters()};
    if (split.counters.empty()) return std::nullopt;
    if (!mark_counting(split.counters) || !mark_storing(split.counters) || !is_worth_cutting()) return std::nullopt;
    sort_by_part(split);
    find_crossing_values(split);
    return split;
  }

 private:
  /// Apart from those on tensor arrays, each of which must be only read or only written.
  bool has_no_effects() const {
    Values written;
    for (const Instruction& instruction : body_.instructions) {
      if (writes_array(instruction)) written.insert(instruction.inputs[0]);
    }
    const auto is_allowed = [&](const Instruction& instruction) {
      return reads_array(instruction) ? !written.contains(instruction.inputs[0])
                                      : writes_array(instruction) || only_observes(instruction);
    };
    return std::ranges::all_of(body_.instructions, is_allowed) &&
           std::ranges::all_of(test_.instructions, only_observes) &&
           std::ranges::none_of(test_.instructions, holds_loop);
  }

  Values test_uses() const {
    Values uses(test_.results.begin(), test_.results.end());
    for (const Instruction& instruction : test_.instructions) add_uses(instruction, uses);
    return uses;
  }

  /// The integers and flags that the loop carries, except for totals: those that only their own update reads, and to
  /// which it adds something of the pass.
  std::vector<int> find_counters() const {
    const Values tested = test_uses();
    Values made;
    std::unordered_map<ValueId, std::vector<const Instruction*>> users;
    for (const Instruction& instruction : body_.instructions) {
      add_definitions(instruction, made);
      for_each_use(instruction, [&](ValueId id) { users[id].push_back(&instruction); });
    }
    std::vector<int> counters;
    for (int i = 0; i < std::ssize(loop_.parameters); ++i) {
      const ValueId parameter = loop_.parameters[i];
      const DType dtype = program_.values[parameter].type.dtype;
      const std::vector<const Instruction*>& readers = users[parameter];
      const bool is_total = !tested.contains(parameter) && readers.size() == 1 && readers[0]->kind == Kind::op &&
                            readers[0]->outputs == std::vector{body_.results[i]} && uses_any(*readers[0], made);
      if ((integers.contains(dtype) || dtype == DType::boolean) && !is_total) counters.push_back(i);
    }
    return counters;
  }

  Values other_parameters(const std::vector<int>& counters) const {
    Values others(loop_.parameters.begin(), loop_.parameters.end());
    for (const int counter : counters) others.erase(loop_.parameters[counter]);
    return others;
  }

  /// Reading a tensor array changes it, so that keeps its order too. Fails if the counters need other carried
  /// values, or a loop, which might never end in a pass that an error should have forestalled.
  bool mark_counting(const std::vector<int>& counters) {
    Values needed = test_uses();
    for (const int counter : counters) needed.insert(body_.results[counter]);
    for (size_t i = parts_.size(); i-- > 0;) {
      const Instruction& instruction = body_.instructions[i];
      bool is_needed = reads_array(instruction);
      for_each_definition(instruction, [&](ValueId id) { is_needed |= needed.contains(id); });
      if (!is_needed) continue;
      if (writes_array(instruction) || holds_loop(instruction)) return false;
      parts_[i] = Part::counting;
      add_uses(instruction, needed);
    }
    return std::ranges::none_of(other_parameters(counters), [&](ValueId id) { return needed.contains(id); });
  }

  /// Fails if a carried value goes through more than one op, as the state of a recurrent layer does.
  bool mark_storing(const std::vector<int>& counters) {
    Values carried = other_parameters(counters);
    Values updated;
    for (size_t i = 0; i < parts_.size(); ++i) {
      const Instruction& instruction = body_.instructions[i];
      if (!writes_array(instruction) && !uses_any(instruction, carried)) continue;
      const bool is_update = instruction.kind == Kind::op;
      const bool follows_update = uses_any(instruction, updated);
      if (!instruction.regions.empty() || (is_update && follows_update)) return false;
      parts_[i] = Part::storing;
      add_definitions(instruction, carried);
      if (is_update || follows_update) add_definitions(instruction, updated);
    }
    return true;
  }

  /// Whether it is an op on plain tensors, and not on a list or a resource.
  bool is_plain_op(const Instruction& instruction) const {
    return instruction.kind == Kind::op && !instruction.inputs.empty() &&
           !(DType::variant | DType::resource).contains(program_.values[instruction.inputs[0]].type.dtype);
  }

  /// No segment crosses from one part to the next. That is free where the stores are to lists, which end a segment
  /// anyway. A sum would have fused with the work, so that must be more than picking an item and some primitives.
  bool is_worth_cutting() const {
    bool has_work = false;
    int unfused_ops = 0;
    bool stores_fuse = false;
    for (size_t i = 0; i < parts_.size(); ++i) {
      const Instruction& instruction = body_.instructions[i];
      const bool is_work = parts_[i] == Part::work;
      if (is_work && holds_loop(instruction)) return true;
      stores_fuse |= parts_[i] == Part::storing && is_plain_op(instruction);
      has_work |= is_work && (is_plain_op(instruction) || instruction.kind == Kind::branch);
      if (is_work && is_plain_op(instruction) && stands_alone(instruction)) ++unfused_ops;
    }
    return unfused_ops > 1 || (has_work && !stores_fuse && std::ranges::count(parts_, Part::storing) > 0);
  }

  void sort_by_part(PassSplit& split) {
    std::vector<Instruction> sorted;
    sorted.reserve(parts_.size());
    const auto append = [&](Part part) {
      for (size_t i = 0; i < parts_.size(); ++i) {
        if (parts_[i] == part) sorted.push_back(std::move(body_.instructions[i]));
      }
      return static_cast<int>(sorted.size());
    };
    split.work_begin = append(Part::counting);
    split.work_end = append(Part::work);
    append(Part::storing);
    body_.instructions = std::move(sorted);
  }

  void find_crossing_values(PassSplit& split) const {
    const std::span<const Instruction> instructions = body_.instructions;
    Values counted;
    for (const int counter : split.counters) counted.insert(loop_.parameters[counter]);
    for (const Instruction& instruction : instructions.first(split.work_begin)) add_definitions(instruction, counted);
    Values work_uses;
    Values work_made;
    for (const Instruction& instruction : instructions.first(split.work_end).subspan(split.work_begin)) {
      add_uses(instruction, work_uses);
      any_within(instruction, [&](const Instruction& inner) {
        add_definitions(inner, work_made);
        work_made.insert(inner.parameters.begin(), inner.parameters.end());
        return false;
      });
    }
    Values later_uses(body_.results.begin(), body_.results.end());
    for (const Instruction& instruction : instructions.subspan(split.work_end)) add_uses(instruction, later_uses);

    for (const ValueId id : later_uses) {
      if (counted.contains(id) || work_made.contains(id)) split.passed_on.push_back(id);
    }
    for (const ValueId id : work_uses) {
      if (counted.contains(id)) {
        if (!later_uses.contains(id)) split.passed_on.push_back(id);
      } else if (!work_made.contains(id) && !program_.is_constant(id)) {
        split.from_outside.push_back(id);
      }
    }
  }

  const Program& program_;
  const Instruction& loop_;
  const Region& test_;
  Region& body_;
  std::vector<Part> parts_;  // Of each instruction of the body, in its first order.
};

void split_passes_in(Program& program, Region& region) {
  for (Instruction& instruction : region.instructions) {
    for (Region& inner : instruction.regions) split_passes_in(program, inner);
    if (instruction.kind != Kind::loop) continue;
    if (std::optional<PassSplit> split = PassSplitter(program, instruction).run()) {
      split->number = program.split_loop_count++;
      instruction.split = std::make_shared<PassSplit>(*std::move(split));
    }
  }
}

}  // namespace

void split_passes(Program& program) { split_passes_in(program, program.main); }

}  // namespace runnel
