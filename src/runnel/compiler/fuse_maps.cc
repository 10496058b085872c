// One pass over the tasks. A group of maps stays open, and sinks past later tasks, until one needs its results and
// cannot join it. No open group depends on another, so joining any of them cannot make a cycle.

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "runnel/compiler/fuse.h"
#include "runnel/compiler/rewriting.h"

namespace runnel {
namespace {

// Past these, a block's registers and streams no longer fit the first-level cache and its prefetchers.
constexpr size_t max_group_tasks = 48;
constexpr size_t max_group_updates = 4;
// Past this many elements, the cost of starting a pass is lost in that of its memory.
constexpr int64_t max_small_update = 1 << 15;

class MapFuser {
 public:
  explicit MapFuser(Trace& trace)
      : trace_(trace), tasks_(std::exchange(trace.tasks, {})), group_of_(trace.arrays.size(), no_group) {}

  void run(std::vector<int> uses) {
    uses_ = std::move(uses);
    for (int i = 0; i < std::ssize(tasks_); ++i) {
      const Task& task = tasks_[i];
      if (task.as<Map>() && !task.is_steady && !task.is_pinned) {
        add_map(i);
        continue;
      }
      close_sources(task);
      if (has_effect(trace_, task)) close(writing_group_);
      trace_.tasks.push_back(std::move(tasks_[i]));
    }
    while (!open_.empty()) close(open_.begin()->first);
  }

 private:
  static constexpr int no_group = -1;

  struct Group {
    std::vector<int> members;
    std::vector<int> written_variables;
    /// The results of earlier steps that it reads, which all have to wait in memory for it.
    std::set<ArrayId> waiting;
  };

  const Shape& shape_of(const Group& group) const { return tasks_[group.members[0]].as<Map>()->shape; }

  bool would_pile_up(const Group& a, const Group& b) const {
    constexpr size_t harmless_count = 4;
    std::vector<ArrayId> waiting;
    std::ranges::set_union(a.waiting, b.waiting, std::back_inserter(waiting));
    size_t bytes = 0;
    for (const ArrayId array : waiting) bytes += trace_.arrays[array].bytes();
    return waiting.size() > harmless_count && bytes > max_piled_bytes;
  }

  /// Whether the two can be one pass that writes each variable once.
  bool can_join(const Group& a, const Group& b) const {
    const auto& written = a.written_variables;
    return shape_of(a) == shape_of(b) && a.members.size() + b.members.size() <= max_group_tasks &&
           written.size() + b.written_variables.size() <= max_group_updates &&
           std::ranges::find_first_of(written, b.written_variables) == written.end() && !would_pile_up(a, b);
  }

  /// Large updates that read nothing in common gain nothing from one pass. They would only use up its room, and so cut
  /// the next variable's update off from those of its slots.
  bool is_unrelated_update(const Group& group, int other) const {
    const auto found = open_.find(other);
    if (found == open_.end() || shape_of(group).size() <= max_small_update) return false;
    return !share_input(group, found->second, max_small_update + 1);
  }

  bool share_input(const Group& a, const Group& b, int64_t min_size) const {
    std::set<ArrayId> read;
    for (const int member : a.members) read.insert(tasks_[member].inputs.begin(), tasks_[member].inputs.end());
    const auto is_shared = [&](ArrayId input) {
      return read.contains(input) && trace_.arrays[input].shape.size() >= min_size;
    };
    return std::ranges::any_of(b.members,
                               [&](int member) { return std::ranges::any_of(tasks_[member].inputs, is_shared); });
  }

  /// Closes the groups that the task reads. Neighbours that stream through the same array become one pass.
  void close_sources(const Task& task) {
    int held = no_group;
    for (const ArrayId input : task.inputs) {
      const int id = group_of_[input];
      if (id == held || !open_.contains(id)) continue;
      Group& group = open_.at(id);
      const bool is_plain_pair = held != no_group && held != writing_group_ && id != writing_group_;
      if (is_plain_pair && share_input(group, open_.at(held), shape_of(group).size())) {
        join_or_close(group, held);
        label(group, id);
      }
      close(std::exchange(held, id));
    }
    close(held);
  }

  void add_map(int position) {
    const Task& task = tasks_[position];
    const Map& map = *task.as<Map>();
    Group group{.members = {position}};
    for (const ArrayId output : task.outputs) {
      if (trace_.arrays[output].replaces != no_array) group.written_variables.push_back(trace_.arrays[output].variable);
    }
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      const ArrayId input = task.inputs[i];
      const bool reads_same_point =
          is_dense(map.inputs[i].layout, map.shape) && trace_.arrays[input].dtype == map.inputs[i].dtype;
      if (!reads_same_point) close(group_of_[input]);
      const Array& array = trace_.arrays[input];
      if (array.source == Array::Source::computed && !array.is_steady && !open_.contains(group_of_[input])) {
        group.waiting.insert(input);
      }
    }
    for (const ArrayId input : task.inputs) join_or_close(group, group_of_[input]);
    // Only one open group writes variables, so writes keep their order.
    if (!group.written_variables.empty()) {
      if (is_unrelated_update(group, writing_group_)) close(writing_group_);
      join_or_close(group, writing_group_);
      writing_group_ = position;
    }
    label(group, position);
    open_[position] = std::move(group);
    if (map.reduction) close(position);
  }

  void label(const Group& group, int id) {
    for (const int member : group.members) {
      for (const ArrayId output : tasks_[member].outputs) group_of_[output] = id;
    }
  }

  void join_or_close(Group& group, int other) {
    const auto found = open_.find(other);
    if (found == open_.end()) return;
    if (!can_join(group, found->second)) return close(other);
    std::ranges::copy(found->second.members, std::back_inserter(group.members));
    std::ranges::copy(found->second.written_variables, std::back_inserter(group.written_variables));
    group.waiting.merge(found->second.waiting);
    open_.erase(found);
  }

  void close(int id) {
    const auto found = open_.find(id);
    if (found == open_.end()) return;
    std::vector<int>& members = found->second.members;
    std::ranges::sort(members);
    trace_.tasks.push_back(members.size() == 1 ? std::move(tasks_[members[0]]) : splice(members));
    open_.erase(found);
  }

  Task splice(const std::vector<int>& members) const {
    const Task& last = tasks_[members.back()];
    Map map{.shape = last.as<Map>()->shape, .reduction = last.as<Map>()->reduction};
    Task fused{.origin = last.origin};
    std::unordered_map<ArrayId, Expr> made;
    std::unordered_map<ArrayId, int> inner_uses;
    std::vector<Expr> elements_read;
    const auto element_of = [&](ArrayId array, const Map::Input& input) {
      if (const auto found = made.find(array); found != made.end()) return ++inner_uses[array], found->second;
      for (size_t i = 0; i < fused.inputs.size(); ++i) {
        if (fused.inputs[i] == array && map.inputs[i].layout == input.layout && map.inputs[i].dtype == input.dtype) {
          return elements_read[i];
        }
      }
      fused.inputs.push_back(array);
      map.inputs.push_back(input);
      return elements_read.emplace_back(Expr::input(static_cast<int>(elements_read.size()), input.dtype));
    };
    for (const int member : members) {
      const Task& task = tasks_[member];
      const Map& part = *task.as<Map>();
      fused.absorb(task);
      std::vector<Expr> elements;
      elements.reserve(task.inputs.size());
      for (size_t i = 0; i < task.inputs.size(); ++i) elements.push_back(element_of(task.inputs[i], part.inputs[i]));
      const std::vector<Expr> results = substitute(part.outputs, elements);
      for (size_t i = 0; i < results.size(); ++i) made.emplace(task.outputs[i], results[i]);
    }
    for (const int member : members) {
      for (const ArrayId output : tasks_[member].outputs) {
        const bool is_needed = uses_[output] > inner_uses[output] || trace_.arrays[output].replaces != no_array;
        if (!is_needed && output != last.outputs.back()) continue;
        fused.outputs.push_back(output);
        map.outputs.push_back(made.at(output));
      }
    }
    fused.primitive = std::move(map);
    return fused;
  }

  Trace& trace_;
  std::vector<Task> tasks_;
  std::vector<int> uses_;
  std::vector<int> group_of_;  // By array. A group is known by the position of one of its members.
  std::map<int, Group> open_;
  int writing_group_ = no_group;
};

}  // namespace

void fuse_maps(Trace& trace) {
  std::vector<int> uses = trace.count_uses();
  MapFuser(trace).run(std::move(uses));
}

}  // namespace runnel
