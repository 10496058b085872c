#include "runnel/compiler/overlap.h"

#include <algorithm>

namespace runnel {

bool is_collective(const Instruction& instruction) {
  return instruction.blocks && instruction.op && instruction.source->signature.group == "collective";
}

std::vector<int> overlap_phases(const Region& region, std::vector<std::vector<int>> needs) {
  const std::vector<Instruction>& instructions = region.instructions;
  const int count = static_cast<int>(instructions.size());
  const int last_phase = static_cast<int>(std::ranges::count_if(instructions, is_collective));
  std::vector<int> phases(count, last_phase);
  // Each phase is fused on its own, which does not pay for one collective. And a value that was read from a ref changes
  // under those who use it, so that even pure work must stay before a write.
  if (last_phase < 2 || std::ranges::any_of(instructions, &Instruction::may_write_ref)) return phases;

  for (int i = 0, previous = -1; i < count; ++i) {
    if (instructions[i].is_pure()) continue;
    if (previous >= 0) needs[i].push_back(previous);
    previous = i;
  }
  for (int i = count, collectives = last_phase; i-- > 0;) {
    if (is_collective(instructions[i])) phases[i] = --collectives;
    for (const int need : needs[i]) phases[need] = std::min(phases[need], phases[i]);
  }
  // What no collective needs, such as the loss, stays with its inputs, so that it is fused with what makes them.
  for (int i = 0; i < count; ++i) {
    if (phases[i] != last_phase || needs[i].empty()) continue;
    const auto earliest_after = [&](int need) { return is_collective(instructions[need]) ? last_phase : phases[need]; };
    phases[i] = earliest_after(std::ranges::max(needs[i], {}, earliest_after));
  }
  return phases;
}

}  // namespace runnel
