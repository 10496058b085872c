#include <algorithm>
#include <numeric>

#include "runnel/base/memory.h"
#include "runnel/compiler/arena.h"
#include "runnel/compiler/segment.h"
#include "runnel/compute/window/geometry.h"

namespace runnel {
namespace {

constexpr int never = -1;
constexpr int shared = 0;
// A device runs small steps side by side unless they share memory, so its small blocks are not used twice.
constexpr size_t min_reused_device_bytes = size_t{1} << 20;
// That goes on only until they add up to this much, as those of an unrolled loop soon would.
constexpr size_t max_unreused_device_bytes = size_t{256} << 20;

Place::Kind choose_place(const Array& array, bool is_read) {
  if (array.whole != no_array) return Place::Kind::part;
  if (array.source == Array::Source::constant) return Place::Kind::constant;
  if (array.source == Array::Source::input) return Place::Kind::input;
  if (array.on_device && !array.is_steady && !array.escapes) {
    return array.source == Array::Source::variable ? Place::Kind::device_variable : Place::Kind::device_arena;
  }
  if (array.is_steady || array.source == Array::Source::variable) {
    if (!is_read && !array.escapes) return Place::Kind::none;
    return array.is_steady ? Place::Kind::steady : Place::Kind::held;
  }
  return array.escapes || !is_plain(array.dtype) ? Place::Kind::held : Place::Kind::arena;
}

/// A part of an array counts as the whole: its *root*.
class MemoryPlanner {
 public:
  explicit MemoryPlanner(Segment& segment)
      : segment_(segment), steps_(segment.steps), arrays_(segment.trace.arrays), lives_(arrays_.size()) {
    segment.places.resize(arrays_.size());
    for (ArrayId id = 0; id < std::ssize(arrays_); ++id) {
      Place& place = segment.places[id];
      for (place.root = id; arrays_[place.root].whole != no_array; place.root = arrays_[place.root].whole) {
        place.offset += arrays_[place.root].offset;
      }
    }
    find_lives();
    for (size_t id = 0; id < arrays_.size(); ++id)
      segment.places[id].kind = choose_place(arrays_[id], lives_[id].is_read);
  }

  void run() {
    for (int position = 0; position < std::ssize(steps_);) {
      const std::vector<int>& lanes = steps_[position].lane_sizes;
      const int end = position + (lanes.empty() ? 1 : std::accumulate(lanes.begin(), lanes.end(), 0));
      plan_steps({position, end});
      position = end;
    }
    join_layouts();
    segment_.parts.resize(arrays_.size());
    for (ArrayId id = 0; id < std::ssize(arrays_); ++id) {
      if (root_of(id) != id) segment_.parts[root_of(id)].push_back(id);
    }
    segment_.device_arena_bytes = device_arena_.bytes();
  }

 private:
  /// The steps that touch a root. An update's own read of its variable does not count.
  struct Life {
    int last_use = never;
    bool is_read = false;
    bool is_placed = false;
    bool is_gone = false;
    /// The one lane that touches it, in whichever forks, or else `shared`.
    std::optional<int> owner;
  };

  ArrayId root_of(ArrayId array) const { return segment_.places[array].root; }

  static int owner_of(const PlannedStep& planned) {
    return planned.task.fork == Task::no_fork ? shared : 1 + planned.task.lane;
  }

  void find_lives() {
    for (int position = 0; position < std::ssize(steps_); ++position) {
      const PlannedStep& planned = steps_[position];
      const auto touch = [&](ArrayId array) -> Life& {
        Life& life = lives_[root_of(array)];
        life.last_use = position;
        life.owner = life.owner.value_or(owner_of(planned)) == owner_of(planned) ? owner_of(planned) : shared;
        return life;
      };
      for (size_t i = 0; i < planned.task.inputs.size(); ++i) {
        if (!planned.writes_variable || !planned.reads_in_place[i]) touch(planned.task.inputs[i]).is_read = true;
      }
      for (const ArrayId output : planned.task.outputs) touch(output);
      if (owner_of(planned) >= std::ssize(layouts_)) layouts_.resize(owner_of(planned) + 1);
    }
  }

  bool is_in_arena(ArrayId root) const {
    const Place::Kind kind = segment_.places[root].kind;
    return kind == Place::Kind::arena || kind == Place::Kind::device_arena;
  }

  void for_each_root(int64_t position, FunctionRef<void(ArrayId)> visit) const {
    for (const ArrayId input : steps_[position].task.inputs) visit(root_of(input));
    for (const ArrayId output : steps_[position].task.outputs) visit(root_of(output));
  }

  /// One step, or one fork. What lanes share lasts until the fork's end, since they keep no order among themselves.
  void plan_steps(Range steps) {
    for (int64_t position = steps.begin; position < steps.end; ++position) {
      PlannedStep& planned = steps_[position];
      for (const ArrayId output : planned.task.outputs) place_output(position, output, steps_[steps.begin]);
      if (const size_t bytes = planned.step.scratch_bytes; bytes > 0) {
        planned.scratch_offset = allocate(owner_of(planned), planned.on_device, bytes);
        release(owner_of(planned), planned.on_device, planned.scratch_offset, bytes);
      }
      for_each_root(position, [&](ArrayId root) {
        if (is_in_arena(root) && lives_[root].owner != shared) release_if_done(position, root);
      });
    }
    for (int64_t position = steps.begin; position < steps.end; ++position) {
      for_each_root(position, [&](ArrayId root) { release_if_done(steps.end - 1, root); });
    }
  }

  /// Each lane has a stretch of the arena to itself, so its memory never has to be fetched from another core's cache.
  void join_layouts() {
    std::vector<size_t> starts;
    for (const ArenaLayout& layout : layouts_) {
      starts.push_back(std::exchange(segment_.arena_bytes, segment_.arena_bytes + layout.bytes()));
    }
    for (PlannedStep& planned : steps_) planned.scratch_offset += starts[owner_of(planned)];
    for (size_t id = 0; id < arrays_.size(); ++id) {
      Place& place = segment_.places[id];
      if (place.kind == Place::Kind::arena) place.offset += starts[lives_[id].owner.value_or(shared)];
    }
  }

  size_t allocate(int owner, bool on_device, size_t bytes) {
    return on_device ? device_arena_.allocate(round_up(bytes, device_alignment)) : layouts_[owner].allocate(bytes);
  }

  void release(int owner, bool on_device, size_t offset, size_t bytes) {
    if (!on_device) return layouts_[owner].release(offset);
    if (bytes >= min_reused_device_bytes || unreused_device_bytes_ >= max_unreused_device_bytes) {
      return device_arena_.release(offset);
    }
    unreused_device_bytes_ += bytes;
  }

  void place_output(int64_t position, ArrayId output, PlannedStep& allocator) {
    const ArrayId root = root_of(output);
    if (std::exchange(lives_[root].is_placed, true)) return;
    const Array& array = arrays_[root];
    const PlannedStep& planned = steps_[position];
    if (!is_in_arena(root)) {
      const bool needs_tensor = array.source == Array::Source::computed && planned.task.primitive && !array.on_device;
      if (needs_tensor) allocator.allocates.push_back(root);
      return;
    }
    const bool may_reuse = root == output && lives_[root].owner == owner_of(planned);
    const ArrayId overwritten = may_reuse ? input_to_overwrite(planned.task, position, output) : no_array;
    if (overwritten != no_array) lives_[overwritten].is_gone = true;
    segment_.places[root].offset = overwritten != no_array
                                       ? segment_.places[overwritten].offset
                                       : allocate(*lives_[root].owner, array.on_device, array.bytes());
  }

  /// A map can write over an input that it is the last to read, if it reads it only at the point that it writes.
  /// So can the CPU's gradient of a maximum over windows that do not overlap. Rows are placed in their table.
  ArrayId input_to_overwrite(const Task& task, int64_t position, ArrayId output) const {
    const auto is_last_read = [&](ArrayId input) {
      const auto is_part_of_it = [&](ArrayId other) { return other != input && root_of(other) == input; };
      return is_in_arena(input) && lives_[input].owner == lives_[output].owner && lives_[input].last_use == position &&
             !lives_[input].is_gone && std::ranges::none_of(task.inputs, is_part_of_it) &&
             std::ranges::none_of(task.outputs, is_part_of_it);
    };
    const Pool* pool = task.as<Pool>();
    if (task.as<PlaceRows>() || (pool && !arrays_[output].on_device && may_overwrite_input(*pool))) {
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

  void release_if_done(int64_t position, ArrayId root) {
    Life& life = lives_[root];
    if (life.last_use > position || arrays_[root].escapes || std::exchange(life.is_gone, true)) return;
    const Place& place = segment_.places[root];
    if (is_in_arena(root)) release(*life.owner, arrays_[root].on_device, place.offset, arrays_[root].bytes());
    if (place.kind == Place::Kind::held) steps_[position].releases.push_back(root);
  }

  Segment& segment_;
  std::vector<PlannedStep>& steps_;
  const std::vector<Array>& arrays_;
  std::vector<Life> lives_;
  std::vector<ArenaLayout> layouts_{1};  // By owner.
  ArenaLayout device_arena_;
  size_t unreused_device_bytes_ = 0;
};

}  // namespace

void plan_memory(Segment& segment) { MemoryPlanner(segment).run(); }

}  // namespace runnel
