// Branches whose tasks are too small to split between threads, such as the two directions of a recurrent layer, run
// side by side instead.

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "runnel/compiler/fuse.h"
#include "runnel/compiler/rewriting.h"

namespace runnel {
namespace {

// Handing work over and moving its cache lines between cores.
constexpr double meeting_cycles = 4'000;

/// The branches that meet at one task, traced back to where they part.
struct Branches {
  size_t first = 0;
  std::vector<int> of_task;  // From `first` on.
  std::vector<double> cycles;
  double split_cycles = 0;  // What they take one after another, each task on all threads.
};

Branches find_branches(const Trace& trace, size_t meeting, int threads) {
  constexpr int shared = -1;
  const Task& last = trace.tasks[meeting];
  Branches branches{.first = meeting, .cycles = std::vector<double>(last.inputs.size())};
  std::unordered_map<ArrayId, int> wanted_by;
  const auto want = [&](ArrayId array, int branch) {
    int& entry = wanted_by.try_emplace(array, branch).first->second;
    if (entry != branch) entry = shared;
  };
  for (int i = 0; i < std::ssize(last.inputs); ++i) want(last.inputs[i], i);
  for (; branches.first > 0; --branches.first) {
    const Task& task = trace.tasks[branches.first - 1];
    std::optional<int> branch;
    for (const ArrayId output : task.outputs) {
      const auto found = wanted_by.find(output);
      if (found != wanted_by.end()) branch = branch.value_or(found->second) == found->second ? found->second : shared;
    }
    if (task.is_steady) branch = 0;  // It is no step of a run.
    if (branch.value_or(shared) == shared || task.fork != Task::no_fork || has_effect(trace, task)) break;
    branches.of_task.push_back(*branch);
    if (task.is_steady) continue;
    for (const ArrayId input : task.inputs) want(input, *branch);
    const double cycles = estimate_cycles(trace, task);
    branches.cycles[*branch] += cycles;
    branches.split_cycles += std::min(cycles, cycles / threads + 2 * meeting_cycles);
  }
  std::ranges::reverse(branches.of_task);
  return branches;
}

/// The lane of each branch, or nothing if lanes would be no faster.
std::optional<std::vector<int>> assign_lanes(const Branches& branches, int threads) {
  constexpr double required_gain = 1.15;
  std::vector<int> longest_first(branches.cycles.size());
  std::iota(longest_first.begin(), longest_first.end(), 0);
  std::ranges::stable_sort(longest_first, std::greater(), [&](int branch) { return branches.cycles[branch]; });
  std::vector<int> lanes(longest_first.size());
  std::vector<double> loads(std::min<size_t>(threads, lanes.size()));
  for (const int branch : longest_first) {
    lanes[branch] = static_cast<int>(std::ranges::min_element(loads) - loads.begin());
    loads[lanes[branch]] += branches.cycles[branch];
  }
  if (required_gain * (std::ranges::max(loads) + 2 * meeting_cycles) > branches.split_cycles) return std::nullopt;
  return lanes;
}

}  // namespace

void fork_branches(Trace& trace, int threads) {
  // A long chain is walked again from each task that it feeds. This keeps the sum of those walks linear.
  auto budget = 64 * std::ssize(trace.tasks);
  for (size_t meeting = trace.tasks.size(); threads > 1 && budget > 0 && meeting-- > 0;) {
    if (trace.tasks[meeting].inputs.size() < 2 || trace.tasks[meeting].fork != Task::no_fork) continue;
    const Branches branches = find_branches(trace, meeting, threads);
    budget -= std::ssize(branches.of_task);
    const std::optional<std::vector<int>> lanes = assign_lanes(branches, threads);
    if (!lanes) continue;
    const std::span<Task> tasks = std::span(trace.tasks).subspan(branches.first, branches.of_task.size());
    for (size_t i = 0; i < tasks.size(); ++i) {
      if (tasks[i].is_steady) continue;
      tasks[i].fork = trace.fork_count;
      tasks[i].lane = (*lanes)[branches.of_task[i]];
    }
    ++trace.fork_count;
    std::ranges::stable_sort(tasks, {}, [](const Task& task) { return std::pair(task.fork, task.lane); });
    meeting = branches.first;
  }
}

}  // namespace runnel
