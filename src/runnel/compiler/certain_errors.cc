#include "runnel/compiler/passes.h"
#include "runnel/graph/inference.h"

namespace runnel {

// Only pure ops pass shapes on, since what a variable, a queue or a placeholder declares may be untrue.
void throw_certain_error(const Program& program, const Graph& library) {
  std::vector<ValueInfo> infos;
  infos.reserve(program.values.size());
  for (const Value& value : program.values) {
    const bool is_known = value.constant.valid() && value.constant.dtype() != DType::resource;
    infos.push_back(is_known ? describe_tensor(value.constant, value.type) : unknown_values({&value.type, 1})[0]);
  }
  for (const Instruction& instruction : program.main.instructions) {
    if (!instruction.is_pure() || instruction.checks_deadness) continue;
    std::vector<const ValueInfo*> inputs;
    inputs.reserve(instruction.inputs.size());
    for (const ValueId id : instruction.inputs) inputs.push_back(&infos[id]);
    try {
      const std::vector<ValueInfo> outputs =
          instruction.op ? infer_outputs(*instruction.source, instruction.op->attrs(), inputs, library)
                         : std::vector<ValueInfo>();
      for (size_t i = 0; i < instruction.outputs.size(); ++i)
        infos[instruction.outputs[i]] = instruction.op ? outputs[i] : *inputs[i];
    } catch (...) {
      rethrow_with_context(instruction.describe());
    }
  }
}

}  // namespace runnel
