#include "runnel/runtime/profiler.h"

#include <algorithm>
#include <unordered_set>

#include "runnel/compiler/describe.h"

namespace runnel {
namespace {

std::vector<std::string> node_names(const Task& task) {
  std::vector<std::string> names{task.origin->name};
  std::unordered_set<const Instruction*> named{task.origin};
  for (const Instruction* other : task.absorbed) {
    if (named.insert(other).second) names.push_back(other->name);
  }
  return names;
}

double total_size(const Profiler::Memory& memory) {
  double size = 0;
  for (const std::span<const std::byte> bytes : memory) size += static_cast<double>(bytes.size());
  return size;
}

std::pair<uintptr_t, uintptr_t> bounds_of(std::span<const std::byte> bytes) {
  const auto begin = reinterpret_cast<uintptr_t>(bytes.data());
  return {begin, begin + bytes.size()};
}

}  // namespace

Profiler::OpStart::OpStart(std::span<const KernelContext::Input> inputs) {
  for (const KernelContext::Input& input : inputs) {
    if (input.tensor->valid()) reads.push_back(std::as_const(*input.tensor).bytes());
  }
  time = Clock::now();
}

void Profiler::record(const Instruction& op, const OpStart& start, int threads, std::span<const Tensor> outputs) {
  const Clock::time_point end = Clock::now();
  Memory writes;
  for (const Tensor& output : outputs) {
    if (output.valid()) writes.push_back(output.bytes());
  }
  add_call(&op, start.time, end, start.reads, writes, [&] {
    return Profile::Step{.work = op.source->name(),
                         .nodes = {op.name},
                         .threads = threads,
                         .bytes = total_size(start.reads) + total_size(writes)};
  });
}

void Profiler::record(const Segment& segment, const PlannedStep& planned, Clock::time_point start, int threads,
                      FunctionRef<const void*(ArrayId)> address_of) {
  const Clock::time_point end = Clock::now();
  const Task& task = planned.task;
  const auto note = [&](Memory& memory, ArrayId array) {
    const auto* address = static_cast<const std::byte*>(address_of(array));
    if (address) memory.push_back({address, segment.trace.arrays[array].bytes()});
  };
  Memory reads;
  Memory writes;
  for (size_t i = 0; i < task.inputs.size(); ++i) {
    if (planned.reads_in_place.empty() || !planned.reads_in_place[i]) note(reads, task.inputs[i]);
  }
  for (const ArrayId output : task.outputs) note(writes, output);
  add_call(&planned, start, end, reads, writes, [&] {
    return Profile::Step{.work = planned.is_transfer ? "transfer" : describe_work(task),
                         .nodes = node_names(task),
                         .device = planned.on_device ? "gpu" : "cpu",
                         .threads = threads,
                         .flops = count_flops(task),
                         .bytes = count_bytes(segment.trace, task)};
  });
}

void Profiler::add_call(const void* key, Clock::time_point start, Clock::time_point end, const Memory& reads,
                        const Memory& writes, FunctionRef<Profile::Step()> describe) {
  using Seconds = std::chrono::duration<double>;
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = steps_.try_emplace(key, profile_.steps.size());
  if (is_new) profile_.steps.push_back(describe());
  const auto thread = std::ranges::find(threads_, std::this_thread::get_id()) - threads_.begin();
  if (thread == std::ssize(threads_)) threads_.push_back(std::this_thread::get_id());
  profile_.calls.push_back({.step = entry->second,
                            .thread = static_cast<int>(thread),
                            .start = Seconds(start - run_start_).count(),
                            .duration = Seconds(end - start).count()});
  link(entry->second, reads, writes);
}

/// Cuts in two any write that straddles `address`, and gives the first write from there on.
Profiler::Writes::iterator Profiler::split_writes_at(uintptr_t address) {
  const auto next = writes_.lower_bound(address);
  if (next == writes_.begin()) return next;
  Written& before = std::prev(next)->second;
  if (before.end <= address) return next;
  return writes_.emplace_hint(next, address, Written{std::exchange(before.end, address), before.step});
}

void Profiler::link(int step, const Memory& reads, const Memory& writes) {
  std::vector<int>& after = profile_.steps[step].after;
  for (const std::span<const std::byte> bytes : reads) {
    const auto [begin, end] = bounds_of(bytes);
    for (auto write = split_writes_at(begin); write != writes_.end() && write->first < end; ++write) {
      const auto place = std::ranges::lower_bound(after, write->second.step);
      if (place == after.end() || *place != write->second.step) after.insert(place, write->second.step);
    }
  }
  for (const std::span<const std::byte> bytes : writes) {
    if (bytes.empty()) continue;
    const auto [begin, end] = bounds_of(bytes);
    const auto first = split_writes_at(begin);
    writes_.emplace_hint(writes_.erase(first, split_writes_at(end)), begin, Written{end, step});
  }
}

}  // namespace runnel
