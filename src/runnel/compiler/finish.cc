#include <algorithm>
#include <optional>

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
    const Value& handle = program.values[id];
    // Outside a segment a variable would have to leave the device, so there a segment is made for each handle.
    const bool can_be_guarded = program.is_for_device && handle.type.dtype == DType::resource && !handle.type.is_ref;
    if (!variable_behind(handle.constant) && !can_be_guarded) return false;
    const OpSpec& spec = instruction.source->spec;
    // A write to a ref shows through earlier reads, which nothing orders it with, so fusion must not move it.
    return instruction.only_reads_variable() ||
           (!handle.type.is_ref && (spec.work || (program.is_for_device && spec.device_stages)));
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
  explicit Finisher(Program& program)
      : program_(program), is_read_(program.values.size()), lifetimes_(program.values.size()) {}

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
  struct Lifetime {
    int last_use = -1;
    int strand = -1;
    bool is_kept = false;
    int uses_at_end = 0;  // By the instruction that is the last to use it.
  };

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
    std::vector<ValueId> own;
    const auto begin_life = [&](ValueId id, Lifetime lifetime) {
      if (!std::exchange(lifetimes_[id], lifetime)) own.push_back(id);
    };
    for (const ValueId id : parameters) begin_life(id, {});
    int strand = 0;
    for (int position = 0; position < std::ssize(region.instructions); ++position) {
      if (!region.strands.empty() && position == region.strands[strand].end) ++strand;
      for_each_use(region.instructions[position], [&](ValueId id) {
        if (!lifetimes_[id]) return;
        Lifetime& lifetime = *lifetimes_[id];
        // A strand knows that it is the last of several to use a value only if it waits for the others.
        lifetime.is_kept |= lifetime.strand != -1 && lifetime.strand != strand &&
                            !std::ranges::binary_search(region.strands[strand].waits_for, lifetime.strand);
        lifetime.strand = strand;
        lifetime.uses_at_end = lifetime.last_use == position ? lifetime.uses_at_end + 1 : 1;
        lifetime.last_use = position;
      });
      for_each_definition(region.instructions[position],
                          [&](ValueId id) { begin_life(id, {position, -1, keeps_all}); });
    }
    for (const ValueId id : region.results) {
      if (id != no_value && lifetimes_[id]) lifetimes_[id]->is_kept = true;
    }
    for (int position = 0; position < std::ssize(region.instructions); ++position) {
      mark_last_uses(region.instructions[position], position);
    }
    for (const ValueId id : own) {
      const Lifetime lifetime = *std::exchange(lifetimes_[id], std::nullopt);
      if (lifetime.is_kept || lifetime.last_use < 0) {
        region.leftovers.push_back(id);
      } else {
        program_.values[id].last_use = lifetime.last_use;
        region.instructions[lifetime.last_use].releases.push_back(id);
      }
    }
  }

  void mark_last_uses(Instruction& instruction, int position) const {
    // A kernel that suspends is called again, and needs its inputs again.
    const bool may_retry = instruction.kind == Kind::op && instruction.blocks;
    for (const ValueId id : instruction.inputs) {
      const std::optional<Lifetime> lifetime = id == no_value ? std::nullopt : lifetimes_[id];
      instruction.is_last_use.push_back(lifetime && !lifetime->is_kept && lifetime->last_use == position &&
                                        lifetime->uses_at_end == 1 && !may_retry);
    }
  }

  Program& program_;
  std::vector<bool> is_read_;  // Whether a run looks at the value, which for a token means at its deadness.
  std::vector<std::optional<Lifetime>> lifetimes_;  // By value, for those of the region that is being planned.
};

}  // namespace

void finish(Program& program) { Finisher(program).finish_region(program.main, program.arguments); }

}  // namespace runnel
