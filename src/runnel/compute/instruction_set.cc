#include "runnel/compute/instruction_set.h"

#include <hwy/targets.h>

namespace runnel {

std::vector<InstructionSet> available_instruction_sets() {
  std::vector<InstructionSet> sets;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) sets.push_back({target, hwy::TargetName(target)});
  return sets;
}

ForceInstructionSet::ForceInstructionSet(const InstructionSet& set) {
  hwy::SetSupportedTargetsForTest(set.highway_target);
}

ForceInstructionSet::~ForceInstructionSet() { hwy::SetSupportedTargetsForTest(0); }

}  // namespace runnel
