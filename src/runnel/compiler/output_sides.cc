// A value that crosses from one segment to another stays on the device, unless an op that only the host runs reads it.

#include <algorithm>

#include "runnel/compiler/offload.h"
#include "runnel/compiler/overlap.h"
#include "runnel/compiler/traced_list.h"
#include "runnel/compute/device_tensor.h"
#include "runnel/graph/variable_state.h"

namespace runnel {
namespace {

struct Uses {
  bool by_host = false;
  bool in_loop = false;
};

/// By value.
std::vector<Uses> find_uses(const Program& program, const Device& device) {
  std::vector<Uses> uses(program.values.size());
  for_each_instruction(program.main, [&](const Instruction& instruction) {
    if (instruction.kind == Instruction::Kind::loop) {
      for_each_use(instruction, [&](ValueId id) { uses[id].in_loop = true; });
    }
    const bool runs_alone = !instruction.is_traceable || is_list_op(instruction) || instruction.asks_for_cpu;
    if (instruction.kind == Instruction::Kind::op && runs_alone && !takes_device_tensor(instruction, device)) {
      for (const ValueId id : instruction.inputs) uses[id].by_host = true;
    }
  });
  return uses;
}

/// Whether many later segments are likely to read the array, each of which would otherwise upload it anew.
bool will_be_reused(const Trace& trace, const Array& array, Uses uses, bool for_eager) {
  if (array.is_steady) return uses.in_loop;
  if (array.source == Array::Source::variable) {
    return for_eager || trace.variables[array.variable].state->was_written_on_device();
  }
  // As in TensorFlow, an eager identity is the way to put a value on the device.
  return for_eager && array.source == Array::Source::input && trace.first->op && trace.first->op->traits().is_identity;
}

}  // namespace

bool takes_device_tensor(const Instruction& instruction, const Device& device) {
  if (!is_collective(instruction) || !device.can_link()) return false;
  const std::string_view op = instruction.source->name();
  return (op.starts_with("CollectiveReduce") || op.starts_with("CollectiveGather")) &&
         floats.contains(instruction.op->input_types()[0].dtype);
}

void choose_sides_of_outputs(Trace& trace, const Program& program, const Device& device, bool for_eager) {
  using Side = Trace::Output::Side;
  std::vector<Uses> uses = find_uses(program, device);
  for (const ValueId id : program.main.results) uses[id].by_host |= !for_eager;
  for (Trace::Output& output : trace.outputs) {
    const Array& array = trace.arrays[output.view.array];
    if (uses[output.slot].by_host || !(array.on_device || suits_device(array.dtype, array.shape))) continue;
    const bool moves = array.shape.size() > 1 && will_be_reused(trace, array, uses[output.slot], for_eager);
    output.side = moves ? Side::device : Side::where_made;
  }
}

}  // namespace runnel
