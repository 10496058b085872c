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
// Specialising a short stretch takes about as long as running it unspecialised this many times.
constexpr int64_t specialising_cost = 16;
// Shapes are specialised at first sight until that has cost this much more than it has saved.
constexpr int64_t max_debt = 4 * specialising_cost;
// The same for unrolling a loop, which the first few shapes get whatever it costs.
constexpr int64_t unrolling_cost = 1024;
constexpr int64_t max_unrolling_debt = 3 * unrolling_cost;

/// What specialising has cost, in the runs that it takes to save as much. Where the work itself takes long, fusing it
/// and packing its weights pay within the first run.
int64_t cost_in_runs(const Trace& trace) {
  constexpr double cycles_to_plan_task = 30'000;
  constexpr double saved_share = 0.5;
  double cycles = 1;
  for (const Task& task : trace.tasks) cycles += task.is_steady ? 0 : estimate_cycles(trace, task);
  const double runs = cycles_to_plan_task * static_cast<double>(trace.tasks.size() + 1) / (saved_share * cycles);
  return static_cast<int64_t>(std::min<double>(runs, specialising_cost));
}

/// Of the shapes that `slots` have where the trace has its inputs.
size_t hash_of_inputs(const Trace& trace, std::span<const Tensor> slots) {
  size_t hash = 0;
  for (const Trace::Input& input : trace.inputs) hash = hash_with_shape(hash, slots[input.slot]);
  return hash;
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
  if (!should_specialise(slots)) return {false, usual_end(stretch)};

  Engine& engine = run.engine;
  const bool is_for_cpu = engine.options.optimize && !engine.device;
  Stretch wanted = stretch;
  wanted.may_unroll = is_for_cpu && may_unroll();
  Trace traced = trace(wanted, slots, engine.resources);
  if (traced.tried_unrolling) note_unrolling();
  const int end = traced.end;
  if (end == stretch.begin) return {false, end + 1};
  if (is_for_cpu) {
    note_cost(cost_in_runs(traced));
    optimize_for_cpu(traced, engine.pool.threads());
  } else if (engine.options.optimize) {
    optimize(traced);
  }
  refused = nullptr;
  if (engine.device && engine.device->heap()) choose_outputs_to_stay(traced, stretch.region);
  Segment segment = prepare_segment(std::move(traced), engine.pool, engine.device ? engine.device->device() : nullptr);
  if (engine.device && engine.options.log_placement) {
    const std::string text = describe_placement(segment);
    if (!log_text(LogLevel::info, text)) std::fputs(text.c_str(), stderr);
  }
  return {try_run(std::make_shared<SharedSegment>(std::move(segment))), end};
}

std::vector<std::shared_ptr<SharedSegment>> SegmentCache::candidates(std::span<const Tensor> slots, int64_t hits) {
  const std::scoped_lock lock(mutex_);
  debt_ = std::max<int64_t>(0, debt_ - hits);
  unrolling_debt_ = std::max<int64_t>(0, unrolling_debt_ - hits - 1);
  std::vector<std::shared_ptr<SharedSegment>> fitting;
  std::ranges::copy_if(recent_, std::back_inserter(fitting),
                       [&](const auto& segment) { return segment->accepts(slots); });
  return fitting;
}

int SegmentCache::usual_end(const Stretch& stretch) {
  const std::scoped_lock lock(mutex_);
  return recent_.empty() ? stretch.begin + 1 : recent_.front()->segment().trace.end;
}

void SegmentCache::note_use(const std::shared_ptr<SharedSegment>& segment) {
  const std::scoped_lock lock(mutex_);
  debt_ = std::max<int64_t>(0, debt_ - 1);
  if (std::erase(recent_, segment) == 0) arrays_ += segment->segment().places.size();
  recent_.insert(recent_.begin(), segment);
  while (recent_.size() > (arrays_ > max_arrays ? kept_segments : max_segments)) {
    arrays_ -= recent_.back()->segment().places.size();
    recent_.pop_back();
  }
}

/// Corrects what `should_specialise` has charged.
void SegmentCache::note_cost(int64_t runs) {
  const std::scoped_lock lock(mutex_);
  last_cost_ = runs;
  debt_ = std::max<int64_t>(0, debt_ - (specialising_cost - runs));
}

bool SegmentCache::may_unroll() {
  const std::scoped_lock lock(mutex_);
  return unrolling_debt_ < max_unrolling_debt - unrolling_cost / 2;
}

void SegmentCache::note_unrolling() {
  const std::scoped_lock lock(mutex_);
  unrolling_debt_ += unrolling_cost;
}

/// Where shapes keep changing the debt stays at its limit. Shapes then wait until they have come often enough to have
/// repaid a segment, so those that never come back cost nothing.
bool SegmentCache::should_specialise(std::span<const Tensor> slots) {
  const std::scoped_lock lock(mutex_);
  if (debt_ >= max_debt) {
    if (sightings_.size() > 2 * max_segments) sightings_.clear();
    const size_t key = recent_.empty() ? 0 : hash_of_inputs(recent_.front()->segment().trace, slots);
    if (++sightings_[key] < last_cost_.value_or(specialising_cost)) return false;
    sightings_.erase(key);
  }
  debt_ = std::min(debt_, max_debt) + specialising_cost;
  return true;
}

}  // namespace runnel
