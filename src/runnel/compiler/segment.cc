#include "runnel/compiler/segment.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "runnel/base/memory.h"
#include "runnel/compiler/fuse.h"
#include "runnel/compiler/offload.h"
#include "runnel/compiler/rewriting.h"

namespace runnel {
namespace {

void drop_unused(Trace& trace) {
  std::vector<int> uses = trace.count_uses();
  const auto is_unused = [&](const Task& task) {
    return std::ranges::none_of(task.outputs, [&](ArrayId output) { return uses[output] > 0; }) &&
           !has_effect(trace, task);
  };
  bool has_unused = false;
  for (const Task& task : std::views::reverse(trace.tasks)) {
    if (!is_unused(task)) continue;
    has_unused = true;
    for (const ArrayId input : task.inputs) --uses[input];
  }
  if (has_unused) std::erase_if(trace.tasks, is_unused);
}

void fuse(Trace& trace, bool keeps_parts) {
  fuse_inputs(trace, keeps_parts);
  for (const auto pass : {fuse_epilogues, fuse_maps}) {
    drop_unused(trace);
    pass(trace);
  }
  drop_unused(trace);
}

/// A primitive that cannot be prepared becomes a step that throws, since the run may never reach it.
Step prepare_or_defer(const Primitive& primitive, const StepOptions& options) {
  try {
    return prepare_primitive(primitive, options);
  } catch (const Error&) {
    return {.run = [error = std::current_exception()](const StepArgs&) { std::rethrow_exception(error); }};
  }
}

/// For each array, the fork of the last task that writes it or a part of it.
std::vector<int> find_last_writing_forks(const Trace& trace) {
  std::vector<int> forks(trace.arrays.size(), Task::no_fork);
  for (const Task& task : trace.tasks) {
    for (const ArrayId output : task.outputs) {
      for (ArrayId id = output; id != no_array; id = trace.arrays[id].whole) forks[id] = task.fork;
    }
  }
  return forks;
}

/// Weights are packed ahead if they are steady, or if enough of a run's products read them.
std::vector<StepOptions> choose_options(const Trace& trace, int threads, bool has_device) {
  const std::vector<int> readers = count_uses_as_weights(trace);
  const std::vector<int> fork_of = find_last_writing_forks(trace);
  std::vector<StepOptions> options;
  options.reserve(trace.tasks.size());
  for (const Task& task : trace.tasks) {
    StepOptions& chosen = options.emplace_back(task.fork == Task::no_fork ? threads : 1);
    if (!may_pack_weights(task)) continue;
    const ArrayId weights = task.inputs[1];
    // Packing comes before the product's fork, so the weights have to exist by then.
    const bool is_ready =
        trace.arrays[weights].whole == no_array && (task.fork == Task::no_fork || fork_of[weights] != task.fork);
    chosen.steady_weights =
        trace.arrays[weights].is_steady || (!has_device && is_ready && readers[weights] >= min_uses_to_pack);
  }
  return options;
}

/// Makes products read their weights in the forms that their steps ask for.
class WeightPacker {
 public:
  explicit WeightPacker(Trace& trace) : trace_(trace) {}

  /// Gives the step that makes the form, unless an earlier product has asked for the same.
  std::optional<PlannedStep> pack(PlannedStep& product) {
    const Packing& packing = *product.step.packing;
    const ArrayId weights = product.task.inputs[1];
    const auto [entry, is_new] = packed_.try_emplace({weights, packing.name});
    const bool is_steady = trace_.arrays[weights].is_steady;
    if (is_new) {
      // A tensor starts on a cache line unless it is tiny.
      constexpr size_t granule = 1024;
      const auto bytes = static_cast<int64_t>(round_up(packing.bytes + 1, granule));
      entry->second = trace_.add_array({.dtype = DType::uint8, .shape = {bytes}, .is_steady = is_steady});
    }
    product.task.inputs[1] = entry->second;
    if (packing.needs_original) product.task.inputs.push_back(weights);
    if (!is_new) return std::nullopt;
    return PlannedStep{.task = {.origin = product.task.origin,
                                .inputs = {weights},
                                .outputs = {entry->second},
                                .is_steady = is_steady,
                                .recipe = packing.name},
                       .step = {.run = [pack = packing.pack](const StepArgs& args) {
                         pack(args.inputs[0], args.outputs[0], args.pool);
                       }}};
  }

 private:
  Trace& trace_;
  std::map<std::pair<ArrayId, std::string>, ArrayId> packed_;
};

/// Moves the steps of the fork that has just ended, if there is one, to the segment.
void end_fork(std::vector<PlannedStep>& fork, Segment& segment) {
  for (size_t i = 0; i < fork.size(); ++i) {
    if (i == 0 || fork[i].task.lane != fork[i - 1].task.lane) fork[0].lane_sizes.push_back(0);
    ++fork[0].lane_sizes.back();
  }
  std::ranges::move(fork, std::back_inserter(segment.steps));
  fork.clear();
}

/// An update reads its variable under the lock that it writes with, so that concurrent updates all count.
void find_reads_in_place(const Trace& trace, PlannedStep& planned) {
  const Task& task = planned.task;
  const Map* map = task.as<Map>();
  for (size_t i = 0; i < task.inputs.size(); ++i) {
    const auto overwrites_it = [&](ArrayId output) { return trace.arrays[output].replaces == task.inputs[i]; };
    planned.reads_in_place.push_back(std::ranges::any_of(task.outputs, overwrites_it) &&
                                     (map ? is_dense(map->inputs[i].layout, map->shape) : i == 0));
  }
}

}  // namespace

void optimize_for_device(Trace& trace, DType precision) {
  drop_unused(trace);
  merge_products(trace);
  drop_unused(trace);
  // Products take in their transpositions and padding before casts come between.
  if (precision != DType::float32) fuse_inputs(trace, /*keeps_parts=*/false);
  narrow_products(trace, precision);
  fuse(trace, /*keeps_parts=*/false);
}

void optimize_for_cpu(Trace& trace, int threads) {
  drop_unused(trace);
  merge_products(trace);
  drop_unused(trace);
  fuse(trace, /*keeps_parts=*/true);
  fuse_bands(trace, threads);
  fuse_spacing(trace);
  drop_unused(trace);
  fork_branches(trace, threads);
  fuse_parts(trace);
}

Segment prepare_segment(Trace trace, ThreadPool& pool, const std::shared_ptr<Device>& device) {
  const std::vector<StepOptions> options = choose_options(trace, pool.threads(), device != nullptr);
  std::vector<std::optional<Step>> device_steps;
  if (device) device_steps = prepare_on_device(trace, options, *device, pool);

  Segment segment;
  WeightPacker packer(trace);
  std::vector<PlannedStep> fork;
  const auto add = [&](PlannedStep planned) {
    const bool is_forked = planned.task.fork != Task::no_fork;
    (planned.task.is_steady ? segment.steady_steps : is_forked ? fork : segment.steps).push_back(std::move(planned));
  };
  std::vector<Task> tasks = std::exchange(trace.tasks, {});
  segment.steps.reserve(std::ranges::count(tasks, false, &Task::is_steady));
  for (size_t i = 0; i < tasks.size(); ++i) {
    PlannedStep planned{.task = std::move(tasks[i])};
    if (std::optional<Step> step = device ? std::move(device_steps[i]) : std::nullopt) {
      planned.step = *std::move(step);
      planned.on_device = true;
      segment.device = device;
    } else if (planned.task.primitive) {
      planned.step = prepare_or_defer(*planned.task.primitive, options[i]);
    }
    if (!fork.empty() && planned.task.fork != fork[0].task.fork) end_fork(fork, segment);
    if (std::optional<PlannedStep> packing = planned.step.packing ? packer.pack(planned) : std::nullopt)
      add(*std::move(packing));
    planned.writes_variable = trace.writes_variable(planned.task);
    if (planned.writes_variable) find_reads_in_place(trace, planned);
    add(std::move(planned));
  }
  end_fork(fork, segment);
  if (device && (std::ranges::any_of(trace.arrays, &Array::on_device) ||
                 std::ranges::count(trace.outputs, Trace::Output::Side::device, &Trace::Output::side) > 0)) {
    segment.device = device;
  }
  segment.trace = std::move(trace);
  if (segment.device) {
    add_transfers(segment);
    add_snapshots(segment);
  }
  plan_memory(segment);
  plan_fetches(segment, pool.threads());
  return segment;
}

}  // namespace runnel
