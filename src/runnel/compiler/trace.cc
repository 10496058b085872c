#include "runnel/compiler/trace.h"

#include <algorithm>
#include <unordered_map>

#include "runnel/graph/variable_state.h"

namespace runnel {
namespace {

// Results up to this size are kept even when they are larger than what they were made from.
constexpr size_t small_bytes = size_t{64} << 10;

std::string recipe_of(const Task& task) {
  const BoundOp& op = *task.origin->op;
  std::string recipe = op.op().name();
  for (const AttrDef& attr : op.op().signature.attrs) recipe += fmt::format(" {}", op.attrs().at(attr.name));
  for (const View& operand : task.operands) recipe += to_string(operand.shape);
  return recipe;
}

class Tracer {
 public:
  Tracer(const Stretch& stretch, std::span<const Tensor> slots, Resources& resources)
      : stretch_(stretch), program_(stretch.program), slots_(slots), resources_(resources) {}

  Trace run() {
    const std::vector<Instruction>& instructions = stretch_.region.instructions;
    int position = stretch_.begin;
    for (; position < stretch_.limit && instructions[position].site >= 0; ++position) {
      const size_t inputs_before = trace_.inputs.size();
      if (try_trace(instructions[position])) continue;
      // What only the refused instruction reads must not guard the segment: its shape may change at every run.
      trace_.inputs.erase(trace_.inputs.begin() + static_cast<ptrdiff_t>(inputs_before), trace_.inputs.end());
      break;
    }
    trace_.end = position;
    for (const Instruction& instruction : std::span(instructions).subspan(stretch_.begin, position - stretch_.begin)) {
      for_each_definition(instruction, [&](ValueId id) { export_if_needed(id); });
      std::ranges::copy_if(instruction.releases, std::back_inserter(trace_.releases),
                           [&](ValueId id) { return slots_[id].valid(); });
    }
    return std::move(trace_);
  }

 private:
  void export_if_needed(ValueId id) {
    const View& view = views_.at(id);
    if (program_.values[id].last_use < trace_.end || view.array == no_array) return;
    trace_.arrays[view.array].escapes = true;
    trace_.outputs.push_back({id, view});
  }

  View constant_view(Tensor value) {
    Array array{.source = Array::Source::constant, .dtype = value.dtype(), .shape = value.shape(), .is_steady = true};
    array.constant = std::move(value);
    const ArrayId id = trace_.add_array(std::move(array));
    return {id, trace_.arrays[id].shape};
  }

  View view_of(ValueId id) {
    if (const auto found = views_.find(id); found != views_.end()) return found->second;
    if (program_.is_constant(id)) return views_[id] = constant_view(program_.values[id].constant);
    const Tensor& tensor = slots_[id];
    const ArrayId array =
        tensor.valid() ? trace_.add_array({Array::Source::input, tensor.dtype(), tensor.shape()}) : no_array;
    trace_.inputs.push_back({id, array, TensorGuard(tensor)});
    return views_[id] = {array, tensor.shape()};
  }

  bool is_constant(const View& view) const { return trace_.arrays[view.array].source == Array::Source::constant; }
  Tensor constant_of(const View& view) const { return trace_.arrays[view.array].constant.reshaped(view.shape); }

  /// The contents that the variable behind `handle` has at this point, or nothing if it has none.
  ArrayId* contents_of(const View& handle) {
    VariableState* state = variable_behind(trace_.arrays[handle.array].constant);
    if (const auto found = contents_.find(state); found != contents_.end()) return &found->second;
    const TensorSpec held = state->spec();
    if (held.dtype == DType::invalid) return nullptr;
    const ArrayId array = trace_.add_array({.source = Array::Source::variable,
                                            .dtype = held.dtype,
                                            .shape = held.shape,
                                            .variable = static_cast<int>(trace_.variables.size()),
                                            .is_steady = !program_.written_variables.contains(state)});
    trace_.variables.push_back({state, array});
    return &(contents_[state] = array);
  }

  /// An instruction that fails here is left to fail when it runs.
  bool try_trace(const Instruction& instruction) {
    try {
      return trace_instruction(instruction);
    } catch (const Error&) {
      return false;
    }
  }

  bool trace_instruction(const Instruction& instruction) {
    bool is_dead = false;
    for_each_use(instruction, [&](ValueId id) { is_dead |= view_of(id).array == no_array; });
    if (is_dead && !instruction.runs_when_dead) {
      for_each_definition(instruction, [&](ValueId id) { views_[id] = {}; });
      return true;
    }
    if (instruction.kind == Instruction::Kind::forward) {
      for (size_t i = 0; i < instruction.outputs.size(); ++i)
        views_[instruction.outputs[i]] = view_of(instruction.inputs[i]);
    } else if (!(instruction.reads_variable() ? trace_read(instruction) : trace_op(instruction))) {
      return false;
    }
    if (instruction.token != no_value) views_[instruction.token] = constant_view(live_token());
    return true;
  }

  bool trace_read(const Instruction& read) {
    const ArrayId* contents = contents_of(view_of(read.inputs[0]));
    if (!contents || trace_.arrays[*contents].dtype != program_.values[read.outputs[0]].type.dtype) return false;
    views_[read.outputs[0]] = {*contents, trace_.arrays[*contents].shape};
    return true;
  }

  /// Specialises on the value of an input of the segment.
  bool pin(ValueId id) {
    const View view = view_of(id);
    const auto input = std::ranges::find(trace_.inputs, view.array, &Trace::Input::array);
    if (input == trace_.inputs.end() || !TensorGuard::can_pin(slots_[input->slot])) return false;
    input->guard.pin(slots_[input->slot]);
    views_[id] = constant_view(slots_[input->slot].copy().reshaped(view.shape));
    return true;
  }

  std::optional<BoundOp::Analysis> analyse(const Instruction& instruction, std::span<const View> operands) {
    std::vector<ValueInfo> infos;
    for (const View& operand : operands) {
      ValueInfo& info =
          infos.emplace_back(ValueInfo{.dtype = trace_.arrays[operand.array].dtype, .shape = operand.shape});
      if (is_constant(operand)) info.value = constant_of(operand);
      if (info.dtype != DType::resource) continue;
      const ArrayId* contents = contents_of(operand);
      if (!contents) return std::nullopt;
      info.contents = {{trace_.arrays[*contents].dtype, trace_.arrays[*contents].shape}};
    }
    std::vector<const ValueInfo*> pointers;
    pointers.reserve(infos.size());
    for (const ValueInfo& info : infos) pointers.push_back(&info);
    return instruction.op->analyse(pointers);
  }

  bool trace_op(const Instruction& instruction) {
    const BoundOp& op = *instruction.op;
    while (true) {
      Task task{.origin = &instruction};
      for (const ValueId id : instruction.inputs) task.operands.push_back(view_of(id));
      std::optional<BoundOp::Analysis> analysis = analyse(instruction, task.operands);
      if (!analysis) return false;
      const auto missing =
          std::ranges::find_if(analysis->consulted, [&](int i) { return !is_constant(task.operands[i]); });
      task.rechecks = missing != analysis->consulted.end();
      // A value that only moves an offset stays a run-time argument of the kernel. One that decides more is pinned.
      if (analysis->knows_shapes() && (!task.rechecks || op.kernel())) return add_outputs(std::move(task), *analysis);
      if (!task.rechecks || !pin(instruction.inputs[*missing])) return false;
    }
  }

  std::optional<std::vector<Tensor>> known_outputs(const Task& task, const BoundOp::Analysis& analysis) const {
    const Instruction& instruction = *task.origin;
    std::vector<Tensor> values;
    if (task.rechecks || !instruction.is_pure()) return std::nullopt;
    if (analysis.knows_values()) {
      for (const ValueInfo& output : analysis.outputs) values.push_back(output.value);
      return values;
    }
    for (const View& operand : task.operands) {
      if (!is_constant(operand)) return std::nullopt;
      values.push_back(constant_of(operand));
    }
    return instruction.op->fold(std::move(values), small_bytes, {ThreadPool::serial(), resources_, instruction.name});
  }

  bool add_outputs(Task task, BoundOp::Analysis& analysis) {
    const Instruction& instruction = *task.origin;
    const std::vector<ValueId>& outputs = instruction.outputs;
    if (instruction.op->traits().views_input) {
      for (size_t i = 0; i < outputs.size(); ++i)
        views_[outputs[i]] = {task.operands[i].array, analysis.outputs[i].shape};
      return true;
    }
    if (std::optional<std::vector<Tensor>> values = known_outputs(task, analysis)) {
      for (size_t i = 0; i < outputs.size(); ++i) views_[outputs[i]] = constant_view(std::move((*values)[i]));
      return true;
    }
    if (analysis.stages && !task.rechecks) {
      add_stages(task, *std::move(analysis.stages), analysis.outputs);
      return true;
    }
    const bool has_work = analysis.work && !task.rechecks;
    const auto is_handle = [&](const View& view) { return trace_.arrays[view.array].dtype == DType::resource; };
    if (!has_work && std::ranges::any_of(task.operands, is_handle)) return false;

    for (size_t i = 0; i < outputs.size(); ++i) {
      const ValueInfo& info = analysis.outputs[i];
      task.outputs.push_back(trace_.add_array({Array::Source::computed, info.dtype, info.shape}));
      views_[outputs[i]] = {task.outputs.back(), info.shape};
    }
    if (has_work) {
      take_work(task, *std::move(analysis.work));
    } else {
      for (const View& operand : task.operands) task.inputs.push_back(operand.array);
      task.output_infos = std::move(analysis.outputs);
      task.is_pinned = true;
    }
    if (instruction.is_pure() && !task.rechecks) trace_.mark_if_steady(task);
    if (task.is_steady) task.recipe = recipe_of(task);
    trace_.tasks.push_back(std::move(task));
    return true;
  }

  void add_stages(const Task& whole, Stages stages, std::span<const ValueInfo> outputs) {
    std::vector<ArrayId> arrays;
    for (const View& operand : whole.operands) arrays.push_back(operand.array);
    for (Stages::Stage& stage : stages.list) {
      Task task{.origin = whole.origin, .primitive = std::move(stage.primitive)};
      for (const int input : stage.inputs) task.inputs.push_back(arrays[input]);
      task.outputs = {trace_.add_array({Array::Source::computed, stage.result.dtype, stage.result.shape})};
      trace_.mark_if_steady(task);
      if (task.is_steady) {
        task.operands = whole.operands;
        task.recipe = fmt::format("{} stage {}", recipe_of(whole), arrays.size());
        std::erase_if(task.operands, [&](const View& operand) { return !is_constant(operand); });
      }
      arrays.push_back(task.outputs[0]);
      trace_.tasks.push_back(std::move(task));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      views_[whole.origin->outputs[i]] = {arrays[stages.outputs[i]], outputs[i].shape};
    }
  }

  void take_work(Task& task, Work work) {
    for (const int input : work.inputs) {
      const View& operand = task.operands[input];
      task.inputs.push_back(trace_.arrays[operand.array].dtype == DType::resource ? *contents_of(operand)
                                                                                  : operand.array);
    }
    for (const int input : work.updates) {
      ArrayId& contents = *contents_of(task.operands[input]);
      Array next = trace_.arrays[contents];
      next.replaces = contents;
      task.outputs.push_back(contents = trace_.add_array(std::move(next)));
    }
    task.primitive = std::move(work.primitive);
    if (const Map* map = task.as<Map>()) task.is_pinned = std::ranges::any_of(map->outputs, can_fail);
    if (task.as<CrossEntropy>()) task.is_pinned = true;
  }

  const Stretch& stretch_;
  const Program& program_;
  std::span<const Tensor> slots_;
  Resources& resources_;
  Trace trace_;
  std::unordered_map<ValueId, View> views_;
  std::unordered_map<const VariableState*, ArrayId> contents_;
};

}  // namespace

ArrayId Trace::add_array(Array array) {
  arrays.push_back(std::move(array));
  return static_cast<ArrayId>(arrays.size() - 1);
}

void Trace::mark_if_steady(Task& task) {
  size_t allowed_bytes = small_bytes;
  for (const ArrayId input : task.inputs) {
    if (!arrays[input].is_steady) return;
    allowed_bytes += 2 * arrays[input].bytes();  // Room to widen 16-bit weights.
  }
  size_t bytes = 0;
  for (const ArrayId output : task.outputs) bytes += arrays[output].bytes();
  if (bytes > allowed_bytes || task.outputs.empty()) return;
  task.is_steady = true;
  for (const ArrayId output : task.outputs) arrays[output].is_steady = true;
}

std::vector<int> Trace::count_uses() const {
  std::vector<int> uses;
  uses.reserve(arrays.size());
  for (const Array& array : arrays) uses.push_back(array.escapes ? 1 : 0);
  for (const Task& task : tasks) {
    for (const ArrayId input : task.inputs) ++uses[input];
  }
  return uses;
}

bool Trace::writes_variable(const Task& task) const {
  return std::ranges::any_of(task.outputs, [&](ArrayId output) { return arrays[output].replaces != no_array; });
}

Trace trace(const Stretch& stretch, std::span<const Tensor> slots, Resources& resources) {
  return Tracer(stretch, slots, resources).run();
}

bool is_dense(const Strided& layout, const Shape& shape) {
  int64_t stride = 1;
  for (int axis = shape.rank(); axis-- > 0; stride *= shape[axis]) {
    if (shape[axis] != 1 && layout.strides[axis] != stride) return false;
  }
  return layout.offset == 0;
}

}  // namespace runnel
