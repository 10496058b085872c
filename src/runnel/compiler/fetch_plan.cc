// A training step keeps more for its gradients than the caches hold. The steps that write those arrays, and later read
// them, would wait for main memory. So the products that come just before fetch that memory while they work.

#include <algorithm>
#include <utility>

#include "runnel/base/memory.h"
#include "runnel/compiler/describe.h"
#include "runnel/compiler/segment.h"

namespace runnel {
namespace {

// The arena is followed in pieces of this size.
constexpr size_t granule_bytes = 16 << 10;
// What one core's own cache holds, and what the cache that the cores share can be counted on to hold.
constexpr size_t near_bytes = 1 << 20;
constexpr size_t cached_bytes = 10 << 20;
// Whatever was fetched further ahead would only push other things out.
constexpr size_t max_bytes_ahead = 3 << 20;
// At this rate a product takes under half of what one core can get from main memory.
constexpr double flops_per_fetched_byte = 20;

class FetchPlanner {
 public:
  explicit FetchPlanner(Segment& segment)
      : segment_(segment), touched_at_(segment.arena_bytes / granule_bytes + 1, 0) {}

  /// `steps` run one after another on one thread, beside `lanes` - 1 other such runs. Gives the time at their end.
  size_t plan_lane(std::span<PlannedStep> steps, size_t lanes, size_t start, bool records) {
    now_ = start;
    lanes_ = lanes;
    fetchers_.clear();
    for (PlannedStep& planned : steps) {
      for (const ArrayId input : planned.task.inputs) {
        if (reads_all_of(planned.task, input)) touch(input);
      }
      for (const ArrayId output : planned.task.outputs) touch(output);
      const auto room = static_cast<size_t>(count_flops(planned.task) / flops_per_fetched_byte);
      if (records && room >= granule_bytes) fetchers_.push_back({&planned, room, now_});
    }
    return now_;
  }

 private:
  /// A product that can still fetch `room` bytes.
  struct Fetcher {
    PlannedStep* step;
    size_t room;
    size_t end_time;
  };

  /// A map or a copy may take a slice, and a kernel anything.
  bool reads_all_of(const Task& task, ArrayId input) const {
    const int64_t size = segment_.trace.arrays[input].shape.size();
    if (const Map* map = task.as<Map>()) return size <= map->shape.size();
    if (const Copy* copy = task.as<Copy>()) return size <= copy->shape.size();
    return task.primitive.has_value();
  }

  void touch(ArrayId array) {
    const Place& place = segment_.places[array];
    const Place& root = segment_.places[place.root];
    if (root.kind != Place::Kind::arena) return;
    const size_t begin = root.offset + (place.root == array ? 0 : place.offset);
    const size_t end = begin + segment_.trace.arrays[array].bytes();
    for (size_t granule = begin / granule_bytes; granule < ceil_div(end, granule_bytes); ++granule) {
      const size_t last = std::exchange(touched_at_[granule], now_);
      const size_t age = now_ - std::min(last, now_);
      if (age > cached_bytes) fetch(granule * granule_bytes);
      if (age > near_bytes * lanes_) now_ += granule_bytes * lanes_;
    }
  }

  /// Gives the granule to the latest product that has room for it.
  void fetch(size_t offset) {
    while (!fetchers_.empty() && fetchers_.back().room < granule_bytes) fetchers_.pop_back();
    if (fetchers_.empty() || now_ - fetchers_.back().end_time > max_bytes_ahead * lanes_) return;
    fetchers_.back().room -= granule_bytes;
    std::vector<Extent>& fetches = fetchers_.back().step->fetches;
    if (fetches.empty() || fetches.back().offset + fetches.back().bytes != offset) fetches.push_back({offset});
    fetches.back().bytes += granule_bytes;
  }

  Segment& segment_;
  /// Time is counted in the bytes that all cores have brought into their own caches.
  std::vector<size_t> touched_at_;
  size_t now_ = 0;
  size_t lanes_ = 1;
  std::vector<Fetcher> fetchers_;
};

}  // namespace

void plan_fetches(Segment& segment, int threads) {
  if (segment.arena_bytes <= cached_bytes || segment.device) return;
  FetchPlanner planner(segment);
  size_t now = cached_bytes;
  // The first pass only finds what one run leaves in the caches for the next.
  for (const bool records : {false, true}) {
    for (std::span<PlannedStep> rest = segment.steps; !rest.empty();) {
      const std::vector<int> lanes = rest.front().lane_sizes;
      const size_t start = now;
      for (const int size : lanes) {
        now = std::max(now, planner.plan_lane(rest.first(size), lanes.size(), start, records));
        rest = rest.subspan(size);
      }
      if (!lanes.empty()) continue;
      const auto is_fork = [](const PlannedStep& planned) { return !planned.lane_sizes.empty(); };
      const size_t size = std::ranges::find_if(rest, is_fork) - rest.begin();
      // Where the threads share each step, none knows which part of the next will be its own.
      now = planner.plan_lane(rest.first(size), 1, start, records && threads == 1);
      rest = rest.subspan(size);
    }
  }
}

}  // namespace runnel
