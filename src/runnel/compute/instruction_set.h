#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace runnel {

struct InstructionSet {
  int64_t highway_target;
  std::string name;
};

/// Those that this build has and this CPU runs, best first.
std::vector<InstructionSet> available_instruction_sets();

/// While it lives, steps are prepared for `set` instead of the best one. For tests and benchmarks: it is process-wide.
class ForceInstructionSet {
 public:
  explicit ForceInstructionSet(const InstructionSet& set);
  ~ForceInstructionSet();
  ForceInstructionSet(const ForceInstructionSet&) = delete;
  ForceInstructionSet& operator=(const ForceInstructionSet&) = delete;
};

}  // namespace runnel
