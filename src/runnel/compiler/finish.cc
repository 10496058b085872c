#include <algorithm>
#include <unordered_map>

#include "runnel/compiler/passes.h"
#include "runnel/compiler/traced_list.h"

namespace runnel {
namespace {

using Kind = Instruction::Kind;

/// Whether a segment could hold the instruction, for some shapes.
bool can_specialise(const Program& program, const Instruction& instruction) {
  if (instruction.kind == Kind::forward || is_list_op(instruction)) return true;
  if (instruction.kind == Kind::branch || (instruction.kind == Kind::loop && instruction.has_test())) {
    return std::ranges::all_of(instruction.regions, [](const Region& region) {
      return std::ranges::all_of(region.instructions, &Instruction::is_traceable);
    });
  }
  if (instruction.kind != Kind::op && instruction.kind != Kind::read_ref) return false;
  const auto is_array = [&](ValueId id) {
    const ArgType type = program.values[id].type;
    return !type.is_ref && type.dtype != DType::resource && type.dtype != DType::variant;
  };
  const auto is_fixed_variable = [&](ValueId id) {
    if (!variable_behind(program.values[id].constant)) return false;
    // A write to a ref shows through earlier reads, which nothing orders it with, so fusion must not move it.
    return instruction.only_reads_variable() || (!program.values[id].type.is_ref && instruction.source->spec.work);
  };
  return !instruction.blocks && std::ranges::all_of(instruction.outputs, is_array) &&
         std::ranges::all_of(instruction.inputs, [&](ValueId id) { return is_array(id) || is_fixed_variable(id); });
}

/// A segment cannot take a list from before it, and a branch is worth tracing only where its choice is a constant.
bool can_start_segment(const Program& program, const Instruction& instruction) {
  const auto is_list = [&](ValueId id) { return id != no_value && program.values[id].type.dtype == DType::variant; };
  return instruction.is_traceable && instruction.kind != Kind::branch &&
         std::ranges::none_of(instruction.inputs, is_list);
}

class Finisher {
 public:
  explicit Finisher(Program& program) : program_(program), is_read_(program.values.size()) {}

  /// `parameters` are values from outside that the region is the last to use.
  void finish_region(Region& region, std::span<const ValueId> parameters, bool is_hoisted = false) {
    for (Instruction& instruction : region.instructions) {
      instruction.blocks = program_.blocks && any_within(instruction, [](const Instruction& inner) {
                             return inner.kind == Kind::call || (inner.op && inner.op->traits().blocks);
                           });
    }
    if (std::ranges::any_of(region.instructions, &Instruction::blocks)) cut_into_strands(region);
    region.targets.clear();
    for (Instruction& instruction : region.instructions) finish_instruction(instruction);
    for (const ValueId id : region.results) {
      if (id != no_value) is_read_[id] = true;
    }
    for (Instruction& instruction : region.instructions) {
      if (instruction.token != no_value && !is_read_[instruction.token] && !is_hoisted) instruction.token = no_value;
    }
    plan_lifetimes(region, parameters, is_hoisted);
  }

 private:
  void finish_instruction(Instruction& instruction) {
    // The order is fixed by now, so only deadness is left to wait for.
    const auto may_be_dead = [&](ValueId id) { return id != no_value && program_.values[id].may_be_dead; };
    std::erase_if(instruction.after, [&](ValueId id) { return instruction.runs_when_dead || !may_be_dead(id); });
    for (const ValueId id : instruction.after) is_read_[id] = true;
    instruction.checks_deadness = !instruction.runs_when_dead &&
                                  (!instruction.after.empty() || std::ranges::any_of(instruction.inputs, may_be_dead));

    if (instruction.kind != Kind::forward && !instruction.only_reads_variable()) {
      for (const ValueId id : instruction.inputs) {
        const VariableState* variable = id == no_value ? nullptr : variable_behind(program_.values[id].constant);
        if (variable) program_.written_variables.insert(variable);
      }
    }
    if (instruction.kind == Kind::loop) {
      finish_region(instruction.regions[Instruction::test], {});
      finish_region(instruction.regions[Instruction::hoisted], {}, /*is_hoisted=*/true);
      finish_region(instruction.regions[Instruction::body], instruction.parameters);
    } else {
      for (Region& region : instruction.regions) finish_region(region, instruction.parameters);
    }
    instruction.is_traceable = can_specialise(program_, instruction);
    if (can_start_segment(program_, instruction)) instruction.site = program_.site_count++;
  }

  void plan_lifetimes(Region& region, std::span<const ValueId> parameters, bool keeps_all) {
    struct Lifetime {
      int last_use = -1;
      int strand = -1;
      bool is_kept = false;
    };
    std::unordered_map<ValueId, Lifetime> lifetimes;
    for (const ValueId id : parameters) lifetimes[id];
    int strand = 0;
    for (int position = 0; position < std::ssize(region.instructions); ++position) {
      if (!region.strands.empty() && position == region.strands[strand].end) ++strand;
      for_each_use(region.instructions[position], [&](ValueId id) {
        const auto found = lifetimes.find(id);
        if (found == lifetimes.end()) return;
        Lifetime& lifetime = found->second;
        // A strand knows that it is the last of several to use a value only if it waits for the others.
        lifetime.is_kept |= lifetime.strand != -1 && lifetime.strand != strand &&
                            !std::ranges::binary_search(region.strands[strand].waits_for, lifetime.strand);
        lifetime.strand = strand;
        lifetime.last_use = position;
      });
      for_each_definition(region.instructions[position], [&](ValueId id) {
        lifetimes[id] = {position, -1, keeps_all};
      });
    }
    for (const ValueId id : region.results) {
      if (const auto found = lifetimes.find(id); found != lifetimes.end()) found->second.is_kept = true;
    }
    for (const auto& [id, lifetime] : lifetimes) {
      if (lifetime.is_kept || lifetime.last_use < 0) {
        region.leftovers.push_back(id);
      } else {
        program_.values[id].last_use = lifetime.last_use;
        region.instructions[lifetime.last_use].releases.push_back(id);
      }
    }
    for (Instruction& instruction : region.instructions) mark_last_uses(instruction);
  }

  static void mark_last_uses(Instruction& instruction) {
    std::unordered_map<ValueId, int> uses;
    for (const ValueId id : instruction.releases) uses[id] = 0;
    for_each_use(instruction, [&](ValueId id) {
      if (const auto found = uses.find(id); found != uses.end()) ++found->second;
    });
    for (const ValueId id : instruction.inputs) {
      const auto found = uses.find(id);
      // A kernel that suspends is called again, and needs its inputs again.
      const bool may_retry = instruction.kind == Kind::op && instruction.blocks;
      instruction.is_last_use.push_back(found != uses.end() && found->second == 1 && !may_retry);
    }
  }

  Program& program_;
  std::vector<bool> is_read_;  // Whether a run looks at the value, which for a token means at its deadness.
};

}  // namespace

void finish(Program& program) { Finisher(program).finish_region(program.main, program.arguments); }

}  // namespace runnel
