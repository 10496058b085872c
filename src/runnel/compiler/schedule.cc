#include <algorithm>
#include <map>
#include <memory_resource>
#include <numeric>
#include <queue>
#include <set>
#include <unordered_map>

#include "runnel/compiler/overlap.h"
#include "runnel/compiler/passes.h"

namespace runnel {
namespace {

/// For each instruction of a region, the positions of those that it depends on directly.
std::vector<std::vector<int>> dependencies(const Region& region) {
  const int count = static_cast<int>(region.instructions.size());
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_map<ValueId, int> producers(2 * region.instructions.size(), &memory);
  for (int i = 0; i < count; ++i) for_each_definition(region.instructions[i], [&](ValueId id) { producers[id] = i; });
  std::vector<std::vector<int>> result(count);
  for (int i = 0; i < count; ++i) {
    for_each_use(region.instructions[i], [&](ValueId id) {
      if (const auto found = producers.find(id); found != producers.end()) result[i].push_back(found->second);
    });
  }
  return result;
}

void reorder(Region& region, const std::vector<int>& order) {
  if (order.size() == region.instructions.size() && std::ranges::is_sorted(order)) return;
  std::vector<Instruction> ordered;
  ordered.reserve(order.size());
  for (const int position : order) ordered.push_back(std::move(region.instructions[position]));
  region.instructions = std::move(ordered);
}

/// Lower goes first. Once a list has been measured, whatever changes it can be its last user, and need not copy it.
int lateness(const Instruction& instruction) {
  if (instruction.may_write_ref()) return 1;
  const std::string_view op = instruction.source->name();
  return op == "TensorListLength" || op == "TensorListElementShape" ? -1 : 0;
}

/// Keeps the nodes' own order where it can, since that is the order in which their author let go of values. Whatever
/// may write a ref variable goes as late as it can, so that where edges leave it open, readers come first.
void sort_region(Region& region) {
  const std::vector<std::vector<int>> needs = dependencies(region);
  const int count = static_cast<int>(needs.size());
  std::vector<std::vector<int>> dependents(count);
  std::vector<size_t> unmet(count);
  std::priority_queue<std::pair<int, int>, std::vector<std::pair<int, int>>, std::greater<>> ready;
  const auto make_ready = [&](int i) { ready.emplace(lateness(region.instructions[i]), i); };
  for (int i = 0; i < count; ++i) {
    for (const int need : needs[i]) dependents[need].push_back(i);
    unmet[i] = needs[i].size();
    if (unmet[i] == 0) make_ready(i);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top().second);
    ready.pop();
    for (const int dependent : dependents[order.back()]) {
      if (--unmet[dependent] == 0) make_ready(dependent);
    }
  }
  if (const auto stuck = std::ranges::find_if(unmet, [](size_t left) { return left > 0; }); stuck != unmet.end()) {
    throw InvalidArgument("{} depends on a loop whose inputs depend on the loop's own Exit",
                          region.instructions[stuck - unmet.begin()].describe());
  }
  reorder(region, order);
}

void schedule_region(Region& region, std::vector<bool>& needed) {
  sort_region(region);
  const auto need = [&](const std::vector<ValueId>& ids) {
    for (const ValueId id : ids) {
      if (id != no_value) needed[id] = true;
    }
  };
  need(region.results);
  need(region.targets);
  std::vector<int> kept;
  for (int i = static_cast<int>(region.instructions.size()); i-- > 0;) {
    Instruction& instruction = region.instructions[i];
    bool is_needed = false;
    for_each_definition(instruction, [&](ValueId id) { is_needed |= needed[id]; });
    if (!is_needed) continue;
    kept.push_back(i);
    need(instruction.inputs);
    need(instruction.after);
    for (Region& inner : instruction.regions) schedule_region(inner, needed);
  }
  std::ranges::reverse(kept);
  reorder(region, kept);
}

/// Gives the phases in the new order.
std::vector<int> sort_by_phase(Region& region) {
  std::vector<int> phases = overlap_phases(region, dependencies(region));
  std::vector<int> order(phases.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int position) { return phases[position]; });
  reorder(region, order);
  std::ranges::sort(phases);
  return phases;
}

}  // namespace

void schedule(Program& program) {
  std::vector<bool> needed(program.values.size());
  schedule_region(program.main, needed);
}

// Each instruction that can block is a strand. The others are grouped by their phase and by the nearest blocking ones
// that they wait for. An instruction joins a group only if every strand that it depends on comes no later, so the
// strands stay in order.
void cut_into_strands(Region& region) {
  const std::vector<int> phases = sort_by_phase(region);
  const std::vector<std::vector<int>> needs = dependencies(region);
  struct Group {
    std::set<int> nearest_blockers;
    std::set<int> waits_for;
    std::vector<int> members;
  };
  std::vector<Group> groups;
  std::map<std::set<int>, int> open_groups;
  std::vector<int> group_of(needs.size());
  for (int i = 0; i < std::ssize(needs); ++i) {
    std::set<int> blockers;
    int latest = -1;
    for (const int need : needs[i]) {
      const std::set<int>& inherited = groups[group_of[need]].nearest_blockers;
      blockers.insert(inherited.begin(), inherited.end());
      latest = std::max(latest, group_of[need]);
    }
    const bool blocks = region.instructions[i].blocks;
    const auto open = open_groups.find(blockers);
    const bool has_open = !blocks && open != open_groups.end();
    const bool starts_phase = has_open && phases[groups[open->second].members[0]] != phases[i];
    if (has_open && !starts_phase && open->second >= latest) {
      group_of[i] = open->second;
    } else {
      group_of[i] = static_cast<int>(groups.size());
      groups.push_back({.nearest_blockers = blocks ? std::set{i} : blockers});
      if (starts_phase) {
        // This holds nothing up, and shows which strand is the last to use a value.
        groups.back().waits_for = groups[open->second].waits_for;
        groups.back().waits_for.insert(open->second);
      }
      if (!blocks) open_groups[blockers] = group_of[i];
    }
    Group& group = groups[group_of[i]];
    group.members.push_back(i);
    for (const int need : needs[i]) {
      if (group_of[need] != group_of[i]) group.waits_for.insert(group_of[need]);
    }
  }
  std::vector<int> order;
  for (const Group& group : groups) {
    const int begin = static_cast<int>(order.size());
    order.insert(order.end(), group.members.begin(), group.members.end());
    region.strands.push_back({begin, static_cast<int>(order.size()), {group.waits_for.begin(), group.waits_for.end()}});
  }
  reorder(region, order);
}

}  // namespace runnel
