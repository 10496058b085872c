#include <set>

#include "runnel/compiler/passes.h"
#include "runnel/graph/build_only.h"

namespace runnel {
namespace {

void bind_state(Region& region, Resources& resources) {
  for (Instruction& instruction : region.instructions) {
    if (instruction.kind == Instruction::Kind::op && !instruction.is_pure()) {
      instruction.state = &resources.op_state(instruction.name);
    }
    for (Region& inner : instruction.regions) bind_state(inner, resources);
  }
}

}  // namespace

std::vector<std::string> missing_ops(const Program& program) {
  std::set<std::string> names;
  for_each_instruction(program.main, [&](const Instruction& instruction) {
    if (instruction.op && !has_kernel(*instruction.source)) names.insert(instruction.source->name());
  });
  return {names.begin(), names.end()};
}

Program compile(const Subgraph& subgraph, const Graph& library, Resources& resources, Resources& op_states,
                ThreadPool& pool, bool optimize, bool for_device) {
  Program program = lower(subgraph, library);
  program.is_for_device = for_device;
  schedule(program);
  if (const std::vector<std::string> missing = missing_ops(program); !missing.empty()) {
    throw Unimplemented("the run reaches {} no kernel: {}", missing.size() == 1 ? "an op that has" : "ops that have",
                        describe_missing_ops(missing));
  }
  bind_state(program.main, op_states);
  for_each_instruction(program.main, [&](const Instruction& instruction) {
    program.blocks |= instruction.op && instruction.op->traits().blocks;
  });
  if (optimize) {
    simplify(program, resources, pool);
    split_passes(program);
  }
  finish(program);
  return program;
}

}  // namespace runnel
