#include <algorithm>

#include "runnel/base/memory.h"
#include "runnel/compiler/arena.h"
#include "runnel/compiler/segment.h"
#include "runnel/compute/window/geometry.h"

namespace runnel {
namespace {

constexpr int never_read = -1;
// A device runs small steps side by side unless they share memory, so its small blocks are not used twice.
constexpr size_t min_reused_device_bytes = size_t{1} << 20;

/// The position of the last step that reads each array from outside its variable.
std::vector<int> find_last_reads(const Segment& segment) {
  std::vector<int> last_reads(segment.trace.arrays.size(), never_read);
  for (int position = 0; position < std::ssize(segment.steps); ++position) {
    const PlannedStep& planned = segment.steps[position];
    for (size_t i = 0; i < planned.task.inputs.size(); ++i) {
      if (!planned.writes_variable || !planned.reads_in_place[i]) last_reads[planned.task.inputs[i]] = position;
    }
  }
  return last_reads;
}

Place::Kind choose_place(const Array& array, bool is_read) {
  if (array.source == Array::Source::constant) return Place::Kind::constant;
  if (array.source == Array::Source::input) return Place::Kind::input;
  if (array.on_device && !array.is_steady) {
    return array.source == Array::Source::variable ? Place::Kind::device_variable : Place::Kind::device_arena;
  }
  if (array.is_steady || array.source == Array::Source::variable) {
    if (!is_read && !array.escapes) return Place::Kind::none;
    return array.is_steady ? Place::Kind::steady : Place::Kind::held;
  }
  return array.escapes || !is_plain(array.dtype) ? Place::Kind::held : Place::Kind::arena;
}

class MemoryPlanner {
 public:
  explicit MemoryPlanner(Segment& segment)
      : segment_(segment),
        arrays_(segment.trace.arrays),
        last_reads_(find_last_reads(segment)),
        is_gone_(arrays_.size()) {
    for (size_t id = 0; id < arrays_.size(); ++id) {
      segment.places.push_back({choose_place(arrays_[id], last_reads_[id] != never_read)});
    }
  }

  void run() {
    for (int position = 0; position < std::ssize(segment_.steps); ++position) {
      PlannedStep& planned = segment_.steps[position];
      for (const ArrayId output : planned.task.outputs) place_output(planned, position, output);
      if (planned.step.scratch_bytes > 0) {
        planned.scratch_offset = allocate(planned.on_device, planned.step.scratch_bytes);
        release(planned.on_device, planned.scratch_offset, planned.step.scratch_bytes);
      }
      for (const ArrayId input : planned.task.inputs) release_if_done(planned, position, input);
      for (const ArrayId output : planned.task.outputs) release_if_done(planned, position, output);
    }
    segment_.arena_bytes = arena_.bytes();
    segment_.device_arena_bytes = device_arena_.bytes();
  }

 private:
  bool is_in_arena(ArrayId array) const {
    const Place::Kind kind = segment_.places[array].kind;
    return kind == Place::Kind::arena || kind == Place::Kind::device_arena;
  }

  size_t allocate(bool on_device, size_t bytes) {
    return on_device ? device_arena_.allocate(round_up(bytes, device_alignment)) : arena_.allocate(bytes);
  }

  void release(bool on_device, size_t offset, size_t bytes) {
    if (!on_device) arena_.release(offset);
    if (on_device && bytes >= min_reused_device_bytes) device_arena_.release(offset);
  }

  void place_output(PlannedStep& planned, int position, ArrayId output) {
    Place& place = segment_.places[output];
    if (is_in_arena(output)) {
      const ArrayId overwritten = input_to_overwrite(planned.task, position, output);
      if (overwritten != no_array) is_gone_[overwritten] = true;
      place.offset = overwritten != no_array ? segment_.places[overwritten].offset
                                             : allocate(arrays_[output].on_device, arrays_[output].bytes());
    } else if (arrays_[output].source == Array::Source::computed && planned.task.primitive) {
      planned.allocates.push_back(output);
    }
  }

  /// A map can write over an input that it is the last to read, if it reads it only at the point that it writes.
  /// So can the CPU's gradient of a maximum over windows that do not overlap.
  ArrayId input_to_overwrite(const Task& task, int position, ArrayId output) const {
    const auto is_last_read = [&](ArrayId input) {
      return is_in_arena(input) && last_reads_[input] == position && !is_gone_[input];
    };
    if (const Pool* pool = task.as<Pool>(); pool && !arrays_[output].on_device && may_overwrite_input(*pool)) {
      return is_last_read(task.inputs[0]) && task.inputs[0] != task.inputs[1] ? task.inputs[0] : no_array;
    }
    const Map* map = task.as<Map>();
    if (!map || (map->reduction && output == task.outputs.back())) return no_array;
    for (const ArrayId input : task.inputs) {
      bool is_free = is_last_read(input) && size_of(arrays_[input].dtype) == size_of(arrays_[output].dtype);
      for (size_t i = 0; i < task.inputs.size(); ++i) {
        is_free &= task.inputs[i] != input || is_dense(map->inputs[i].layout, map->shape);
      }
      if (is_free) return input;
    }
    return no_array;
  }

  void release_if_done(PlannedStep& planned, int position, ArrayId array) {
    if (last_reads_[array] > position || arrays_[array].escapes || is_gone_[array]) return;
    is_gone_[array] = true;
    const Place& place = segment_.places[array];
    if (is_in_arena(array)) release(arrays_[array].on_device, place.offset, arrays_[array].bytes());
    if (place.kind == Place::Kind::held) planned.releases.push_back(array);
  }

  Segment& segment_;
  const std::vector<Array>& arrays_;
  std::vector<int> last_reads_;
  std::vector<bool> is_gone_;
  ArenaLayout arena_;
  ArenaLayout device_arena_;
};

}  // namespace

void plan_memory(Segment& segment) { MemoryPlanner(segment).run(); }

}  // namespace runnel
