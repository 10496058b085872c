#include "runnel/compiler/trace.h"

#include <algorithm>
#include <memory_resource>
#include <unordered_map>

#include "runnel/compiler/traced_list.h"
#include "runnel/compute/device_tensor.h"
#include "runnel/compute/scalar_op.h"
#include "runnel/graph/truth.h"
#include "runnel/graph/variable_state.h"

namespace runnel {
namespace {

// Results up to this size are kept even when they are larger than what they were made from.
constexpr size_t small_bytes = size_t{64} << 10;

// Unrolling takes a few microseconds for each instruction, and a plan a few hundred bytes.
constexpr int max_unrolled_instructions = 30'000;
// One instruction on a list may make an array for each of its elements.
constexpr size_t max_unrolled_arrays = 4 * size_t{max_unrolled_instructions};
// What the passes of loops compute from constants and weights alone is kept between runs, up to this much.
constexpr size_t max_kept_bytes_of_passes = size_t{32} << 20;
// Shape arithmetic has to be folded however much has been kept.
constexpr size_t shape_bytes = max_rank * sizeof(int64_t);

/// Whether the task's one output would be its one input over again.
bool only_copies(const Work& work, const Array& input, const Array& output) {
  if (!work.updates.empty() || input.source != Array::Source::computed || input.dtype != output.dtype ||
      input.shape.size() != output.shape.size() || input.shape.size() == 0) {
    return false;
  }
  if (const Copy* copy = std::get_if<Copy>(&work.primitive)) return is_dense(copy->from, copy->shape);
  const Map* map = std::get_if<Map>(&work.primitive);
  return map && map->outputs.size() == 1 && map->outputs[0].op() == ScalarOp::input &&
         map->shape.size() == input.shape.size() && is_dense(map->inputs[0].layout, map->shape);
}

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

  /// Gives nothing if the stretch has to be traced again, up to `safe_end`.
  std::optional<Trace> run() {
    const std::vector<Instruction>& instructions = stretch_.region.instructions;
    int position = safe_end_ = stretch_.begin;
    for (int lists_needed_until = -1; position < stretch_.limit && instructions[position].is_traceable; ++position) {
      const Instruction& instruction = instructions[position];
      const size_t inputs_before = trace_.inputs.size();
      const size_t variables_before = trace_.variables.size();
      const size_t tasks_before = trace_.tasks.size();
      if (!try_trace(instruction)) {
        if (trace_.tasks.size() > tasks_before) return std::nullopt;
        // What only the refused instruction reads must not guard the segment: its shape may change at every run.
        trace_.inputs.erase(trace_.inputs.begin() + static_cast<ptrdiff_t>(inputs_before), trace_.inputs.end());
        trace_.variables.resize(variables_before);
        break;
      }
      for (const ValueId id : instruction.outputs) {
        if (lists_.contains(id)) lists_needed_until = std::max(lists_needed_until, program_.values[id].last_use);
      }
      if (lists_needed_until <= position) safe_end_ = position + 1;
    }
    if (safe_end_ < position) return std::nullopt;
    trace_.first = &instructions[stretch_.begin];
    trace_.end = position;
    for (const Instruction& instruction : std::span(instructions).subspan(stretch_.begin, position - stretch_.begin)) {
      for_each_definition(instruction, [&](ValueId id) { export_if_needed(id); });
      std::ranges::copy_if(instruction.releases, std::back_inserter(trace_.releases),
                           [&](ValueId id) { return slots_[id].valid(); });
    }
    return std::move(trace_);
  }

  /// The last position at which no list was still needed, since a traced list cannot leave its segment.
  int safe_end() const { return safe_end_; }

 private:
  void export_if_needed(ValueId id) {
    const View& view = views_.at(id);
    if (program_.values[id].last_use < trace_.end || view.array == no_array) return;
    trace_.arrays[view.array].escapes = true;
    trace_.outputs.push_back({id, view});
  }

  View view_of(ValueId id) {
    if (const auto found = views_.find(id); found != views_.end()) return found->second;
    if (program_.is_constant(id)) return views_[id] = trace_.add_constant(program_.values[id].constant);
    const Tensor& tensor = slots_[id];
    const DeviceTensor* on_device = DeviceTensor::in(tensor);
    const Array input{.source = Array::Source::input,
                      .dtype = on_device ? on_device->dtype() : tensor.dtype(),
                      .shape = on_device ? on_device->shape() : tensor.shape(),
                      .on_device = on_device != nullptr};
    const ArrayId array = tensor.valid() ? trace_.add_array(input) : no_array;
    trace_.inputs.push_back({id, array, TensorGuard(tensor)});
    return views_[id] = {array, input.shape};
  }

  TracedValue value_of(ValueId id) {
    const auto list = lists_.find(id);
    return list == lists_.end() ? TracedValue{view_of(id)} : TracedValue{.list = list->second};
  }

  std::vector<TracedValue> values_of(std::span<const ValueId> ids) {
    std::vector<TracedValue> values;
    values.reserve(ids.size());
    for (const ValueId id : ids) values.push_back(id == no_value ? TracedValue() : value_of(id));
    return values;
  }

  /// Lets go of the lists that nothing later needs, so that they can be changed in place.
  std::vector<TracedValue> take_inputs(const Instruction& instruction) {
    std::vector<TracedValue> values = values_of(instruction.inputs);
    for (size_t i = 0; i < values.size(); ++i) {
      if (instruction.is_last_use[i]) lists_.erase(instruction.inputs[i]);
    }
    return values;
  }

  void define(std::span<const ValueId> ids, std::vector<TracedValue> values) {
    for (size_t i = 0; i < ids.size(); ++i) {
      views_[ids[i]] = std::move(values[i].view);
      lists_.erase(ids[i]);
      if (values[i].list) lists_[ids[i]] = std::move(values[i].list);
    }
  }

  bool is_constant(const View& view) const { return trace_.arrays[view.array].source == Array::Source::constant; }
  Tensor constant_of(const View& view) const { return trace_.arrays[view.array].constant.reshaped(view.shape); }

  /// Null unless the array is an input of the segment.
  Trace::Input* input_of(ArrayId array) {
    // It is nearly always among the latest.
    const auto input = std::ranges::find(trace_.inputs.rbegin(), trace_.inputs.rend(), array, &Trace::Input::array);
    return input == trace_.inputs.rend() ? nullptr : &*input;
  }

  /// Specialises on the variable that an input of the segment is a handle to, if it is one.
  VariableState* guard(const View& handle) {
    Trace::Input* input = input_of(handle.array);
    VariableState* state = input ? variable_behind(slots_[input->slot]) : nullptr;
    if (state) input->variable = slots_[input->slot].item<Resource>().object;
    return state;
  }

  /// Gives the variable new contents, for a task to write over those that it has.
  ArrayId overwrite(const View& handle) {
    ArrayId& contents = *contents_of(handle);
    if (trace_.arrays[contents].is_steady) throw Unimplemented("the variable is also read through a constant handle");
    Array next = trace_.arrays[contents];
    next.replaces = contents;
    return contents = trace_.add_array(std::move(next));
  }

  /// The operand's array or, for a handle, its variable's contents.
  ArrayId array_of(const View& operand) {
    return trace_.arrays[operand.array].dtype == DType::resource ? *contents_of(operand) : operand.array;
  }

  /// The contents that the variable behind `handle` has at this point, or nothing if it has none.
  ArrayId* contents_of(const View& handle) {
    VariableState* state = is_constant(handle) ? variable_behind(trace_.arrays[handle.array].constant) : guard(handle);
    if (!state) return nullptr;
    if (const auto found = contents_.find(state); found != contents_.end()) return &found->second;
    const TensorSpec held = state->spec();
    if (held.dtype == DType::invalid) return nullptr;
    // What is derived from a steady variable is derived on the host, which would have to fetch each new value.
    const bool is_steady = is_constant(handle) && !program_.written_variables.contains(state) &&
                           !(program_.is_for_device && state->was_written_on_device());
    const ArrayId array = trace_.add_array({.source = Array::Source::variable,
                                            .dtype = held.dtype,
                                            .shape = held.shape,
                                            .variable = static_cast<int>(trace_.variables.size()),
                                            .is_steady = is_steady});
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
    for (const std::vector<ValueId>* ids : {&instruction.inputs, &instruction.after}) {
      for (const ValueId id : *ids) is_dead |= id != no_value && value_of(id).is_dead();
    }
    if (is_dead && !instruction.runs_when_dead) {
      for_each_definition(instruction, [&](ValueId id) { define({&id, 1}, {{}}); });
      return true;
    }
    if (!trace_live(instruction)) return false;
    if (instruction.token != no_value) views_[instruction.token] = token_;
    return true;
  }

  bool trace_live(const Instruction& instruction) {
    using Kind = Instruction::Kind;
    if (instruction.kind == Kind::forward) {
      define(instruction.outputs, take_inputs(instruction));
      return true;
    }
    if (instruction.kind == Kind::branch) return stretch_.optimizes && trace_branch(instruction);
    if (instruction.kind == Kind::loop) return stretch_.may_unroll && unroll(instruction);
    if (!is_list_op(instruction)) return instruction.reads_variable() ? trace_read(instruction) : trace_op(instruction);
    if (!stretch_.may_unroll) return false;
    std::vector<TracedValue> inputs = take_inputs(instruction);
    define(instruction.outputs, trace_list_op(instruction, inputs, trace_, unfolded_lists_));
    return true;
  }

  /// Gives the region's results.
  std::optional<std::vector<TracedValue>> trace_region(const Region& region, bool keeps_values = false) {
    unrolled_instructions_ += 1 + static_cast<int>(region.instructions.size());
    if (unrolled_instructions_ > max_unrolled_instructions || trace_.arrays.size() > max_unrolled_arrays)
      return std::nullopt;
    for (const Instruction& instruction : region.instructions) {
      if (!trace_instruction(instruction)) return std::nullopt;
    }
    std::vector<TracedValue> results = values_of(region.results);
    for (const ValueId id : region.leftovers) {
      if (!keeps_values) lists_.erase(id);
    }
    return results;
  }

  std::optional<Tensor> constant_of(const TracedValue& value) const {
    return value.view.array != no_array && is_constant(value.view) ? std::optional(constant_of(value.view))
                                                                   : std::nullopt;
  }

  bool trace_branch(const Instruction& branch) {
    const std::optional<Tensor> choice = constant_of(value_of(branch.inputs[0]));
    if (!choice) return false;
    const Region& region = branch.regions[pick_branch(*choice, branch.picks_by_index, branch.regions.size())];
    std::vector<TracedValue> inputs = take_inputs(branch);
    inputs.erase(inputs.begin());
    define(branch.parameters, std::move(inputs));
    std::optional<std::vector<TracedValue>> results = trace_region(region);
    if (!results) return false;
    define(branch.outputs, *std::move(results));
    return true;
  }

  bool unroll(const Instruction& loop) {
    trace_.tried_unrolling = true;
    define(loop.parameters, take_inputs(loop));
    for (bool is_first = true;; is_first = false) {
      const std::optional<std::vector<TracedValue>> test = trace_region(loop.regions[Instruction::test]);
      const std::optional<Tensor> goes_on = test ? constant_of(test->front()) : std::nullopt;
      if (!goes_on) return false;
      if (!is_true(*goes_on)) break;
      if (is_first && !trace_region(loop.regions[Instruction::hoisted], /*keeps_values=*/true)) return false;
      ++open_passes_;
      std::optional<std::vector<TracedValue>> carried = trace_region(loop.regions[Instruction::body]);
      --open_passes_;
      if (!carried || std::ranges::any_of(*carried, &TracedValue::is_dead)) return false;
      define(loop.parameters, *std::move(carried));
    }
    define(loop.outputs, values_of(loop.parameters));
    for (const ValueId id : loop.parameters) lists_.erase(id);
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
    Trace::Input* input = input_of(view.array);
    if (!input || !TensorGuard::can_pin(slots_[input->slot])) return false;
    input->guard.pin(slots_[input->slot]);
    views_[id] = trace_.add_constant(slots_[input->slot].copy().reshaped(view.shape));
    return true;
  }

  std::optional<BoundOp::Analysis> analyse(const Instruction& instruction, std::span<const View> operands) {
    std::vector<ValueInfo> infos;
    infos.reserve(operands.size());
    for (const View& operand : operands) {
      ValueInfo& info =
          infos.emplace_back(ValueInfo{.dtype = trace_.arrays[operand.array].dtype, .shape = operand.shape});
      if (is_constant(operand)) info.value = constant_of(operand);
      if (info.dtype != DType::resource) continue;
      const ArrayId* contents = contents_of(operand);
      if (!contents) return std::nullopt;
      info.contents = {{trace_.arrays[*contents].dtype, trace_.arrays[*contents].shape}};
    }
    SmallVector<const ValueInfo*, 8> pointers;
    for (const ValueInfo& info : infos) pointers.push_back(&info);
    return instruction.op->analyse(pointers, program_.is_for_device && !instruction.asks_for_cpu);
  }

  bool trace_op(const Instruction& instruction) {
    const BoundOp& op = *instruction.op;
    while (true) {
      Task task{.origin = &instruction};
      task.operands.reserve(instruction.inputs.size());
      for (const ValueId id : instruction.inputs) task.operands.push_back(view_of(id));
      std::optional<BoundOp::Analysis> analysis = analyse(instruction, task.operands);
      if (!analysis) return false;
      const auto missing =
          std::ranges::find_if(analysis->consulted, [&](int i) { return !is_constant(task.operands[i]); });
      task.rechecks = missing != analysis->consulted.end();
      if (task.rechecks && stretch_.pins_offsets && pin(instruction.inputs[*missing])) continue;
      // A value that only moves an offset stays a run-time argument of the kernel. One that decides more is pinned.
      if (analysis->knows_shapes() && (!task.rechecks || op.kernel())) return add_outputs(std::move(task), *analysis);
      if (!task.rechecks) return run_on_constants(task);
      if (!pin(instruction.inputs[*missing])) return false;
    }
  }

  /// Shape arithmetic sometimes goes through an op whose sizes depend on its data, such as `DynamicStitch`.
  bool run_on_constants(const Task& task) {
    const Instruction& instruction = *task.origin;
    std::vector<Tensor> values;
    values.reserve(task.operands.size());
    SmallVector<KernelContext::Input, 8> inputs;
    for (const View& operand : task.operands) {
      if (!is_constant(operand) || operand.shape.size() > max_rank) return false;
      inputs.push_back({&values.emplace_back(constant_of(operand)), false});
    }
    const auto is_index = [](ArgType type) { return integers.contains(type.dtype); };
    if (!instruction.is_pure() || !std::ranges::all_of(instruction.op->output_types(), is_index)) return false;
    std::vector<Tensor> outputs(instruction.outputs.size());
    instruction.op->run({ThreadPool::serial(), resources_, instruction.name}, inputs, outputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      views_[instruction.outputs[i]] = trace_.add_constant(std::move(outputs[i]).retained());
    }
    return true;
  }

  bool may_keep_more() const { return open_passes_ == 0 || kept_bytes_of_passes_ < max_kept_bytes_of_passes; }

  void count_as_kept(ArrayId array) {
    if (open_passes_ > 0) kept_bytes_of_passes_ += trace_.arrays[array].bytes();
  }

  void mark_if_steady(Task& task) {
    if (may_keep_more()) trace_.mark_if_steady(task);
    if (!task.is_steady) return;
    for (const ArrayId output : task.outputs) count_as_kept(output);
  }

  std::optional<std::vector<Tensor>> known_outputs(const Task& task, const BoundOp::Analysis& analysis) const {
    const Instruction& instruction = *task.origin;
    std::vector<Tensor> values;
    if (task.rechecks) return std::nullopt;
    if (analysis.knows_values() && (instruction.is_pure() || instruction.only_reads_variable())) {
      for (const ValueInfo& output : analysis.outputs) values.push_back(output.value);
      return values;
    }
    for (const View& operand : task.operands) {
      if (!is_constant(operand)) return std::nullopt;
      values.push_back(constant_of(operand));
    }
    if (!instruction.is_pure()) return std::nullopt;
    const size_t max_bytes = may_keep_more() ? small_bytes : shape_bytes;
    return instruction.op->fold(std::move(values), max_bytes, {ThreadPool::serial(), resources_, instruction.name});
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
      for (size_t i = 0; i < outputs.size(); ++i) {
        views_[outputs[i]] = trace_.add_constant(std::move((*values)[i]));
        count_as_kept(views_[outputs[i]].array);
      }
      return true;
    }
    if (analysis.stages && !task.rechecks) {
      add_stages(task, *std::move(analysis.stages), analysis.outputs);
      return true;
    }
    const bool has_work = analysis.work && !task.rechecks;
    const auto is_handle = [&](const View& view) { return trace_.arrays[view.array].dtype == DType::resource; };
    // A kernel that reads a variable keeps its place among the writes, which a device would run out of order.
    const bool may_use_handle =
        has_work || (stretch_.optimizes && !program_.is_for_device && instruction.only_reads_variable());
    if (!may_use_handle && std::ranges::any_of(task.operands, is_handle)) return false;
    // A segment has the device to itself, so a user's kernel in it could not use that.
    if (!has_work && program_.is_for_device && is_custom(*instruction.source)) return false;

    for (size_t i = 0; i < outputs.size(); ++i) {
      const ValueInfo& info = analysis.outputs[i];
      task.outputs.push_back(trace_.add_array({Array::Source::computed, info.dtype, info.shape}));
      views_[outputs[i]] = {task.outputs.back(), info.shape};
    }
    if (has_work && outputs.size() == 1 && analysis.work->inputs.size() == 1) {
      const ArrayId input = task.operands[analysis.work->inputs[0]].array;
      if (only_copies(*analysis.work, trace_.arrays[input], trace_.arrays[task.outputs[0]])) {
        views_[outputs[0]].array = input;
        return true;
      }
    }
    if (has_work) {
      take_work(task, *std::move(analysis.work));
    } else {
      for (const View& operand : task.operands) task.inputs.push_back(operand.array);
      task.output_infos = std::move(analysis.outputs);
      task.is_pinned = true;
    }
    if (instruction.is_pure() && !task.rechecks) mark_if_steady(task);
    if (task.is_steady) task.recipe = recipe_of(task);
    add_task(std::move(task));
    return true;
  }

  void add_task(Task task) {
    // Fused with its neighbours, it would take them to the CPU or go with them to the device.
    task.is_pinned |= program_.is_for_device && task.origin->asks_for_cpu;
    trace_.tasks.push_back(std::move(task));
  }

  void add_stages(const Task& whole, Stages stages, std::span<const ValueInfo> outputs) {
    std::vector<View> arrays;
    for (const View& operand : whole.operands) arrays.push_back({array_of(operand), operand.shape});
    for (Stages::Stage& stage : stages.list) {
      arrays.push_back(stage.constant.valid() ? trace_.add_constant(std::move(stage.constant))
                                              : add_stage(whole, std::move(stage), arrays));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      views_[whole.origin->outputs[i]] = {arrays[stages.outputs[i]].array, outputs[i].shape};
    }
  }

  View add_stage(const Task& whole, Stages::Stage stage, std::span<const View> arrays) {
    const auto& [dtype, shape] = stage.result;
    Task task{.origin = whole.origin};
    for (const int input : stage.inputs) task.inputs.push_back(arrays[input].array);
    task.outputs = {stage.is_update ? overwrite(whole.operands[stage.inputs[0]])
                                    : trace_.add_array({Array::Source::computed, dtype, shape})};
    if (stage.kernel) {
      task.stage_kernel = std::move(stage.kernel);
      for (const int input : stage.inputs) task.operands.push_back(arrays[input]);
      task.output_infos = {{.dtype = dtype, .shape = shape}};
      task.is_pinned = true;
      if (whole.origin->is_pure() || whole.origin->only_reads_variable()) mark_if_steady(task);
    } else {
      task.primitive = std::move(stage.primitive);
      mark_if_steady(task);
    }
    if (task.is_steady && task.primitive) {
      task.operands = whole.operands;
      task.recipe = fmt::format("{} stage {}", recipe_of(whole), arrays.size());
      std::erase_if(task.operands, [&](const View& operand) { return !is_constant(operand); });
    }
    View result{task.outputs[0], shape};
    add_task(std::move(task));
    return result;
  }

  void take_work(Task& task, Work work) {
    for (const int input : work.inputs) task.inputs.push_back(array_of(task.operands[input]));
    for (const int input : work.updates) task.outputs.push_back(overwrite(task.operands[input]));
    task.primitive = std::move(work.primitive);
    if (const Map* map = task.as<Map>()) task.is_pinned = std::ranges::any_of(map->outputs, can_fail);
    if (task.as<CrossEntropy>()) task.is_pinned = true;
  }

  const Stretch& stretch_;
  const Program& program_;
  std::span<const Tensor> slots_;
  Resources& resources_;
  Trace trace_;
  const View token_ = trace_.add_constant(live_token());
  std::pmr::monotonic_buffer_resource views_memory_;
  std::pmr::unordered_map<ValueId, View> views_{&views_memory_};
  std::unordered_map<ValueId, std::shared_ptr<TracedList>> lists_;
  UnfoldedLists unfolded_lists_;
  int unrolled_instructions_ = 0;
  int open_passes_ = 0;  // Of loops, one inside another.
  size_t kept_bytes_of_passes_ = 0;
  int safe_end_ = 0;
  std::unordered_map<const VariableState*, ArrayId> contents_;
};

}  // namespace

ArrayId Trace::add_array(Array array) {
  arrays.push_back(std::move(array));
  return static_cast<ArrayId>(arrays.size() - 1);
}

View Trace::add_constant(Tensor value) {
  const Shape shape = value.shape();
  return {add_array({.source = Array::Source::constant,
                     .dtype = value.dtype(),
                     .shape = shape,
                     .constant = std::move(value),
                     .is_steady = true}),
          shape};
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
  Tracer tracer(stretch, slots, resources);
  if (std::optional<Trace> whole = tracer.run()) return *std::move(whole);
  Stretch safe = stretch;
  safe.limit = tracer.safe_end();
  Trace shorter = trace(safe, slots, resources);
  shorter.tried_unrolling = stretch.may_unroll;
  return shorter;
}

bool is_dense(const Strided& layout, const Shape& shape) {
  int64_t stride = 1;
  for (int axis = shape.rank(); axis-- > 0; stride *= shape[axis]) {
    if (shape[axis] != 1 && layout.strides[axis] != stride) return false;
  }
  return layout.offset == 0;
}

}  // namespace runnel
