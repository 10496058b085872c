#include "runnel/runtime/segment_cache.h"

#include <algorithm>
#include <cstdio>

#include "runnel/base/log.h"
#include "runnel/compiler/offload.h"
#include "runnel/compiler/rewriting.h"
#include "runnel/tensor/shape_hash.h"

namespace runnel {
namespace {

// The cache keeps this many segments whatever their size, and more while they have few arrays together.
constexpr size_t kept_segments = 16;
constexpr size_t max_segments = 512;
constexpr size_t max_arrays = 16'384;

/// What specialising has cost, in the runs that it takes to save as much. Where the work itself takes long, fusing it
/// and packing its weights pay within the first run.
int64_t cost_in_runs(const Trace& trace) {
  constexpr double cycles_to_plan_task = 30'000;
  constexpr double saved_share = 0.5;
  double cycles = 1;
  for (const Task& task : trace.tasks) cycles += task.is_steady ? 0 : estimate_cycles(trace, task);
  const double runs = cycles_to_plan_task * static_cast<double>(trace.tasks.size() + 1) / (saved_share * cycles);
  return static_cast<int64_t>(std::min<double>(runs, SpecialisingBudget::usual_cost));
}

/// Of the shapes that `slots` have where the trace has its inputs.
size_t hash_of_inputs(const Trace& trace, std::span<const Tensor> slots) {
  size_t hash = 0;
  for (const Trace::Input& input : trace.inputs) {
    const DeviceTensor* on_device = DeviceTensor::in(slots[input.slot]);
    hash = hash_with_shape(hash, on_device ? on_device->outline() : slots[input.slot]);
  }
  return hash;
}

void log_placement(const std::string& text) {
  if (!log_text(LogLevel::info, text)) std::fputs(text.c_str(), stderr);
}

Segment prepare_for_device(Trace trace, const Program& program, Engine& engine) {
  const DeviceContext& context = *engine.device;
  if (engine.options.optimize) {
    optimize_for_device(trace, context.precision());
  } else {
    narrow_products(trace, context.precision());
  }
  choose_sides_of_outputs(trace, program, *context.device(), engine.is_eager());
  Segment segment = prepare_segment(std::move(trace), engine.pool, context.device());
  if (context.logs_placement() && !segment.steps.empty()) log_placement(describe_placement(segment));
  return segment;
}

}  // namespace

SegmentCache::Outcome SegmentCache::run(const Stretch& stretch, std::span<Tensor> slots, SiteMemory& memory,
                                        const Run& run) {
  if (memory.runner && memory.runner->try_run(slots, run)) {
    ++memory.hits;
    return {true, memory.runner->end()};
  }
  const SharedSegment* refused = memory.runner ? memory.runner->shared() : nullptr;
  const auto try_run = [&](const std::shared_ptr<SharedSegment>& segment) {
    if (segment.get() == refused) return false;
    memory.runner = std::make_unique<SegmentRunner>(segment);
    if (!memory.runner->try_run(slots, run)) return false;
    note_use(segment);
    return true;
  };
  if (std::ranges::any_of(candidates(slots, std::exchange(memory.hits, 0)), try_run))
    return {true, memory.runner->end()};
  const Verdict verdict = judge(stretch, slots);
  Engine& engine = run.engine;
  const bool is_eager_op = engine.use == Engine::Use::eager_op;
  if (!verdict.specialises && (!is_eager_op || verdict.pins_floats)) {
    if (verdict.used_device && engine.device->logs_placement()) {
      log_placement(fmt::format("cpu unspecialised [] {}\n", stretch.region.instructions[stretch.begin].describe()));
    }
    return {false, verdict.usual_end};
  }

  const bool is_for_cpu = engine.options.optimize && !engine.device;
  Stretch wanted = stretch;
  wanted.optimizes = engine.options.optimize;
  wanted.may_unroll = wanted.optimizes && verdict.may_unroll;
  wanted.pins_offsets = is_eager_op;
  Trace traced = trace(wanted, slots, engine.resources);
  note_tracing(traced, is_for_cpu && traced.end != stretch.begin);
  const int end = traced.end;
  if (end == stretch.begin) return {false, end + 1};
  if (is_for_cpu) optimize_for_cpu(traced, engine.pool.threads());
  refused = nullptr;
  Segment segment = engine.device ? prepare_for_device(std::move(traced), stretch.program, engine)
                                  : prepare_segment(std::move(traced), engine.pool, nullptr);
  return {try_run(std::make_shared<SharedSegment>(std::move(segment))), end};
}

std::vector<std::shared_ptr<SharedSegment>> SegmentCache::candidates(std::span<const Tensor> slots, int64_t hits) {
  const std::scoped_lock lock(mutex_);
  budget_.note_hits(hits);
  std::vector<std::shared_ptr<SharedSegment>> fitting;
  std::ranges::copy_if(recent_, std::back_inserter(fitting),
                       [&](const auto& segment) { return segment->accepts(slots); });
  return fitting;
}

SegmentCache::Verdict SegmentCache::judge(const Stretch& stretch, std::span<const Tensor> slots) {
  const std::scoped_lock lock(mutex_);
  const Trace* latest = recent_.empty() ? nullptr : &recent_.front()->segment().trace;
  return {.specialises = budget_.should_specialise(latest ? hash_of_inputs(*latest, slots) : 0),
          .may_unroll = budget_.may_unroll(),
          .used_device = latest && recent_.front()->segment().device,
          .pins_floats = latest && std::ranges::any_of(latest->inputs,
                                                       [](const Trace::Input& input) {
                                                         return floats.contains(input.guard.pinned_type());
                                                       }),
          .usual_end = latest ? latest->end : stretch.begin + 1};
}

void SegmentCache::note_tracing(const Trace& trace, bool will_fuse) {
  const int64_t cost = will_fuse ? cost_in_runs(trace) : 0;
  const std::scoped_lock lock(mutex_);
  if (trace.tried_unrolling) budget_.note_unrolling();
  if (will_fuse) budget_.note_cost(cost);
}

void SegmentCache::note_use(const std::shared_ptr<SharedSegment>& segment) {
  const std::scoped_lock lock(mutex_);
  budget_.note_hits(1);
  if (std::erase(recent_, segment) == 0) arrays_ += segment->segment().places.size();
  recent_.insert(recent_.begin(), segment);
  while (recent_.size() > (arrays_ > max_arrays ? kept_segments : max_segments)) {
    arrays_ -= recent_.back()->segment().places.size();
    recent_.pop_back();
  }
}

}  // namespace runnel
