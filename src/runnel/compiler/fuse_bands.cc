// A run of tasks that can all be cut along the same outer axis is done band by band: a few images, or a few rows of
// one. What passes between the tasks then stays in one core's cache, and the threads need not meet after each.

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "runnel/compiler/band.h"
#include "runnel/compiler/fuse.h"
#include "runnel/compiler/rewriting.h"
#include "runnel/compute/window/geometry.h"

namespace runnel {
namespace {

using Reading = Bands::Reading;

// What a task reads and writes in one band. Bands of a third of this measured slower: their products are less
// efficient.
constexpr double wanted_band_bytes = 1 << 20;
constexpr double max_band_bytes = 4 << 20;
// Weights up to this size stay in a core's own cache from band to band.
constexpr double cached_weight_bytes = 700 << 10;
// Bounds the size of a plan, and the time to make it.
constexpr int64_t max_bands = 128;
// The speed of the last-level cache, for one core.
constexpr double shared_bytes_per_cycle = 8;

double real(int64_t value) { return static_cast<double>(value); }

/// The limits that the tasks of a group set on the number of bands.
struct Limits {
  int64_t length = 0;
  int64_t images = 0;
  double peak_bytes = 0;
  double weight_bytes = 0;
  /// The second holds if the weights are too many to stay in the cache from band to band.
  double most = max_bands;
  double most_if_streamed = max_bands;

  /// Whether that many bands are nearly equal, and each lies within an image or is whole images.
  bool divides_into(int64_t bands) const {
    constexpr int64_t min_units_if_uneven = 6;
    const auto is_even = [](int64_t units, int64_t parts) {
      return units % parts == 0 || units >= min_units_if_uneven * parts;
    };
    if (images == 0) return is_even(length, bands);
    if (bands <= images) return is_even(std::gcd(length, images), bands);
    return length % images == 0 && bands % images == 0 && is_even(length / images, bands / images);
  }

  /// Zero if no number will do.
  int64_t band_count(int threads) const {
    const double allowed = weight_bytes > cached_weight_bytes ? std::min(most, most_if_streamed) : most;
    int64_t best = 0;
    for (int64_t bands = std::max(threads, 2); real(bands) <= allowed && bands <= length; bands += threads) {
      if (!divides_into(bands)) continue;
      best = bands;
      if (peak_bytes <= real(bands) * wanted_band_bytes) break;
    }
    return best;
  }

  Range units_of(int64_t band, int64_t bands) const {
    if (images == 0) return Partition(length, 1, bands)[band];
    if (bands <= images) return Partition(length, length / std::gcd(length, images), bands)[band];
    const int64_t first = band / (bands / images) * (length / images);
    const Range part = Partition(length / images, 1, bands / images)[band % (bands / images)];
    return {first + part.begin, first + part.end};
  }
};

struct Member {
  Task task;
  Bands bands;
  double cycles;
};

/// Some consecutive elements of an array, as an array of their own.
struct Piece {
  ArrayId array;
  Range elements;
};

/// For the results of earlier groups, what each lane made of them. A lane that reads only its own piece again needs no
/// whole, and so keeps to memory that no other core touches.
using LanePieces = std::unordered_map<ArrayId, std::vector<Piece>>;

/// What all the groups of a trace share.
struct Banding {
  Trace& trace;
  int threads;
  std::vector<int> uses = trace.count_uses();
  std::vector<int> uses_as_weights = count_uses_as_weights(trace);
  LanePieces lane_pieces;
};

class Group {
 public:
  explicit Group(Banding& banding)
      : trace_(banding.trace),
        uses_(banding.uses),
        uses_as_weights_(banding.uses_as_weights),
        lane_pieces_(banding.lane_pieces),
        threads_(banding.threads) {}

  bool makes(ArrayId array) const { return makers_.contains(array); }
  bool is_sum(ArrayId array) const { return sums_.contains(array); }

  /// Takes the task, if it fits.
  bool try_add(Task& task) {
    std::optional<Bands> bands = Bands::of(trace_, task);
    if (!bands) return false;
    Limits limits = limits_;
    limits.length = std::gcd(limits.length, bands->length());
    if (bands->images() > 0 && limits.images > 0 && bands->images() != limits.images) return false;
    limits.images = std::max(limits.images, bands->images());
    if (!limit_by_inputs(task, *bands, limits)) return false;
    limit_by_product(task, *bands, limits);
    const int64_t count = limits.band_count(threads_);
    // Where only the size of the plan limits their number, bands that overflow the cache still save whole arrays.
    const bool are_too_large = limits.peak_bytes > real(count) * max_band_bytes && count + threads_ <= max_bands;
    if (count == 0 || (!members_.empty() && are_too_large)) return false;

    limits_ = limits;
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      ++inner_uses_[task.inputs[i]];
      (bands->reading(i) == Reading::whole ? weights_ : streams_).insert(task.inputs[i]);
    }
    for (const ArrayId output : task.outputs) makers_[output] = members_.size();
    if (bands->sums_last_output()) sums_.insert(task.outputs.back());
    const double cycles = estimate_cycles(trace_, task);
    members_.push_back({std::move(task), *std::move(bands), cycles});
    return true;
  }

  /// Whether the task reads what the group makes or what it streams through.
  bool is_related(const Task& task) const {
    return std::ranges::any_of(task.inputs, [&](ArrayId input) { return makes(input) || streams_.contains(input); });
  }

  bool is_worthwhile() const {
    constexpr double min_cycles = 40'000;
    double cycles = 0;
    for (const Member& member : members_) cycles += member.cycles;
    const auto working = std::ranges::count_if(members_, [](const Member& member) { return member.cycles > 0; });
    if (threads_ == 1) return working > 1 && limits_.peak_bytes > 2 * wanted_band_bytes;
    const auto is_in_lanes = [&](ArrayId array) { return lane_pieces_.contains(array); };
    return std::ranges::any_of(streams_, is_in_lanes) || (working > 1 && cycles > min_cycles);
  }

  void write_unchanged(std::vector<Task>& tasks) {
    for (Member& member : members_) tasks.push_back(std::move(member.task));
  }

  void write_bands(std::vector<Task>& tasks) {
    const int64_t count = limits_.band_count(threads_);
    const int fork = trace_.fork_count++;
    const auto lane_of = [&](int64_t band) { return static_cast<int>(band * threads_ / count); };
    for (int64_t band = 0; band < count; ++band) {
      const size_t first = tasks.size();
      write_band(limits_.units_of(band, count), band > 0 && lane_of(band) == lane_of(band - 1), tasks);
      for (Task& task : std::span(tasks).subspan(first)) {
        task.fork = fork;
        task.lane = lane_of(band);
      }
    }
    for (const Member& member : members_) {
      TaskWriter writer(trace_, tasks, member.task.origin);
      for (const ArrayId output : member.task.outputs) {
        if (is_sum(output)) {
          writer.sum_rows(joined(pieces_[output], writer).array, size_of(output), member.bands.divisor(), output);
        } else if (is_needed_later(output)) {
          std::vector<Piece>& lanes = lane_pieces_[output];
          const int64_t each = count / threads_;
          for (int lane = 0; lane < threads_; ++lane) {
            lanes.push_back(joined(std::span(pieces_[output]).subspan(lane * each, each), writer));
          }
          joined(lanes, writer, output);
        }
      }
    }
  }

 private:
  int64_t size_of(ArrayId array) const { return trace_.arrays[array].shape.size(); }
  double bytes_of(ArrayId array) const { return static_cast<double>(trace_.arrays[array].bytes()); }
  int inner_uses(ArrayId array) const { return inner_uses_.contains(array) ? inner_uses_.at(array) : 0; }
  bool is_needed_later(ArrayId array) const { return uses_[array] > inner_uses(array); }

  static Piece joined(std::span<const Piece> pieces, TaskWriter& writer, ArrayId into = no_array) {
    if (pieces.size() == 1 && into == no_array) return pieces[0];
    std::vector<ArrayId> arrays;
    for (const Piece& piece : pieces) arrays.push_back(piece.array);
    return {writer.concat(std::move(arrays), into), {pieces.front().elements.begin, pieces.back().elements.end}};
  }

  /// The smallest array that holds these elements of `array`, for the band that is being written.
  Piece holder_of(ArrayId array, Range elements) const {
    if (makes(array)) return pieces_.at(array).back();
    if (const auto found = lane_pieces_.find(array); found != lane_pieces_.end()) {
      for (const Piece& piece : found->second) {
        if (piece.elements.begin <= elements.begin && elements.end <= piece.elements.end) return piece;
      }
    }
    return {array, {0, size_of(array)}};
  }

  bool limit_by_inputs(const Task& task, const Bands& bands, Limits& limits) const {
    double bytes = 0;
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      const ArrayId input = task.inputs[i];
      if (bands.reading(i) != Reading::whole) {
        bytes += bytes_of(input);
      } else if (makes(input)) {
        return false;
      } else if (!weights_.contains(input) && i == 1 && (task.as<MatMul>() || task.as<Conv>())) {
        limits.weight_bytes += bytes_of(input) * (task.as<Conv>() && may_be_tiled(*task.as<Conv>()) ? 4 : 1);
      }
      if (bands.reading(i) == Reading::overlap && makes(input)) limit_by_overlap(task, input, bands, limits);
    }
    for (const ArrayId output : task.outputs) {
      if (output != task.outputs.back() || !bands.sums_last_output()) bytes += bytes_of(output);
    }
    limits.peak_bytes = std::max(limits.peak_bytes, bytes);
    // The partial sums should be small beside what they are made from.
    if (!bands.sums_last_output()) return true;
    const double sums = bytes / bytes_of(task.outputs.back());
    limits.most = std::min(limits.most, std::max(sums / 4, std::min(sums, real(threads_))));
    return true;
  }

  /// Bands within an image each compute the rows that they share, which must cost less than the cache saves. Those rows
  /// can be no part of a result, or two threads would write them.
  void limit_by_overlap(const Task& task, ArrayId input, const Bands& bands, Limits& limits) const {
    std::unordered_set<size_t> upstream;
    double cycles = 1;
    bool is_private = true;
    for (std::vector<ArrayId> pending{input}; !pending.empty();) {
      const size_t maker = makers_.at(pending.back());
      pending.pop_back();
      if (!upstream.insert(maker).second) continue;
      const Member& member = members_[maker];
      const Conv* conv = member.task.as<Conv>();
      const double tile_rows = conv && may_be_tiled(*conv) ? 2 / real(member.bands.length()) : 0;
      cycles += member.cycles * std::max(bands.overlap(), tile_rows);
      is_private &=
          member.bands.length() % bands.images() == 0 && std::ranges::all_of(member.task.outputs, [&](ArrayId id) {
            return !is_sum(id) && uses_[id] == inner_uses(id) + std::ranges::count(task.inputs, id);
          });
      std::ranges::copy_if(member.task.inputs, std::back_inserter(pending), [&](ArrayId id) { return makes(id); });
    }
    const double affordable = is_private ? bytes_of(input) / shared_bytes_per_cycle / cycles : 0;
    limits.most = std::min(limits.most, std::max(affordable, real(bands.images())));
  }

  /// Each band of a product reads all the weights, which takes enough rows to pay for.
  void limit_by_product(const Task& task, const Bands& bands, Limits& limits) const {
    constexpr double min_rows = 8;
    constexpr double min_rows_if_streamed = 48;
    constexpr double min_rows_if_recurrent = 16;
    constexpr double min_rows_if_unpacked = 192;
    constexpr double min_summed_rows = 256;
    constexpr double tile_pixels = 12;  // Allowing for those at the edges.
    const MatMul* product = task.as<MatMul>();
    const Conv* conv = task.as<Conv>();
    if (!conv && (!product || (bands.reading(1) != Reading::whole && !bands.sums_last_output()))) return;
    double rows = real(conv ? conv->batch * output_pixels(conv->window) : size_of(task.outputs[0]) / product->n);
    if (product && bands.sums_last_output()) rows = real(product->k);
    if (conv && may_be_tiled(*conv)) rows /= bands.sums_last_output() ? 4 : 2 * tile_pixels;
    const ArrayId weights = task.inputs[1];
    const bool is_packed = conv || trace_.arrays[weights].is_steady || uses_as_weights_[weights] >= min_uses_to_pack;
    const double needed = bands.sums_last_output() ? min_summed_rows : is_packed ? min_rows : min_rows_if_unpacked;
    limits.most = std::min(limits.most, rows / needed);
    if (conv && may_be_tiled(*conv)) rows *= 3;
    limits.most_if_streamed = std::min(limits.most_if_streamed, rows / min_rows_if_streamed);
    // Left whole, each step of a recurrence makes the threads meet and exchange their results. That costs more than
    // streaming the weights for a few rows.
    if (product && uses_as_weights_[weights] >= min_uses_to_pack && rows >= threads_ * min_rows_if_recurrent) {
      limits.most_if_streamed = std::max(limits.most_if_streamed, real(threads_));
    }
  }

  void write_band(Range units, bool continues_lane, std::vector<Task>& tasks) {
    // Last to first, since each task computes whatever the later ones read of it.
    std::vector<std::pair<Range, Bands::Band>> bands;
    std::unordered_map<ArrayId, Range> needed;
    const auto include = [](Range& range, Range more) {
      range = {std::min(range.begin, more.begin), std::max(range.end, more.end)};
    };
    for (size_t i = members_.size(); i-- > 0;) {
      const Member& member = members_[i];
      const int64_t scale = member.bands.length() / limits_.length;
      Range own{units.begin * scale, units.end * scale};
      for (const ArrayId output : member.task.outputs) {
        const auto found = needed.find(output);
        if (found == needed.end()) continue;
        const int64_t unit = size_of(output) / member.bands.length();
        include(own, {found->second.begin / unit, ceil_div(found->second.end, unit)});
      }
      const Bands::Band& band = bands.emplace_back(own, member.bands[own]).second;
      for (size_t input = 0; input < band.inputs.size(); ++input) {
        include(needed.try_emplace(member.task.inputs[input], band.inputs[input]).first->second, band.inputs[input]);
      }
    }
    for (const Member& member : members_) {
      write_part(member, bands.back().first, std::move(bands.back().second), continues_lane, tasks);
      bands.pop_back();
    }
  }

  /// Whether each band can add the sum of those before it in its lane, so that only one sum for each lane is left.
  static bool adds_in_store(const Member& member) {
    const MatMul* product = member.task.as<MatMul>();
    return product && product->dtype == DType::float32 && member.bands.sums_last_output();
  }

  void write_part(const Member& member, Range units, Bands::Band band, bool continues_lane, std::vector<Task>& tasks) {
    const Task& whole = member.task;
    TaskWriter writer(trace_, tasks, whole.origin);
    Task task{.origin = whole.origin, .absorbed = whole.absorbed, .primitive = std::move(band.primitive)};
    for (size_t i = 0; i < whole.inputs.size(); ++i) {
      const auto [array, held] = holder_of(whole.inputs[i], band.inputs[i]);
      task.inputs.push_back(writer.slice(array, {band.inputs[i].begin - held.begin, band.inputs[i].end - held.begin}));
    }
    if (continues_lane && adds_in_store(member)) {
      task.as<MatMul>()->epilogue.residual = true;
      task.inputs.push_back(pieces_[whole.outputs[0]].back().array);
      pieces_[whole.outputs[0]].pop_back();
    }
    for (const ArrayId output : whole.outputs) {
      const int64_t unit = size_of(output) / member.bands.length();
      const int64_t size = is_sum(output) ? size_of(output) : unit * units.size();
      task.outputs.push_back(trace_.add_array({Array::Source::computed, trace_.arrays[output].dtype, {size}}));
      pieces_[output].push_back({task.outputs.back(), {unit * units.begin, unit * units.end}});
    }
    tasks.push_back(std::move(task));
  }

  Trace& trace_;
  const std::vector<int>& uses_;
  const std::vector<int>& uses_as_weights_;
  LanePieces& lane_pieces_;
  int threads_;
  std::vector<Member> members_;
  Limits limits_;
  std::unordered_map<ArrayId, size_t> makers_;
  std::unordered_map<ArrayId, int> inner_uses_;
  std::unordered_set<ArrayId> sums_;
  std::unordered_set<ArrayId> weights_;
  std::unordered_set<ArrayId> streams_;
  std::unordered_map<ArrayId, std::vector<Piece>> pieces_;  // One for each band so far.
};

/// Adds what it can of `pending` to the group. Small tasks that do not depend on the group go before it, to `tasks`.
/// Any other stays pending, and so does whatever needs its results.
void grow(Group& group, Trace& trace, std::deque<Task>& pending, std::vector<Task>& tasks) {
  constexpr int max_skipped = 48;
  constexpr double small_cycles = 1'000;
  std::vector<Task> deferred;
  std::unordered_set<ArrayId> deferred_arrays;
  bool defers_effect = false;
  size_t piled_bytes = 0;  // Made ahead of the group, or made by it for tasks that stay pending.
  for (int skipped = 0; !pending.empty() && skipped < max_skipped && piled_bytes < max_piled_bytes;
       pending.pop_front()) {
    Task& task = pending.front();
    const auto reads = [&](const auto& test) { return std::ranges::any_of(task.inputs, test); };
    const bool waits = reads([&](ArrayId id) { return deferred_arrays.contains(id) || group.is_sum(id); });
    const bool is_aside = !waits && !reads([&](ArrayId id) { return group.makes(id); });
    const bool is_small = task.is_steady || estimate_cycles(trace, task) < small_cycles;
    // A transposition that ran far ahead of its product could no longer become that product's strides.
    const bool runs_ahead = !deferred.empty() && task.as<Copy>() && !is_contiguous(*task.as<Copy>());
    const bool is_welcome = !runs_ahead && (group.is_related(task) || !task.as<Conv>());
    if (is_aside && (task.is_pinned ? !defers_effect : is_small) && !trace.writes_variable(task)) {
      for (const ArrayId id : task.outputs) piled_bytes += task.is_steady ? 0 : trace.arrays[id].bytes();
      tasks.push_back(std::move(task));
    } else if (!waits && is_welcome && group.try_add(task)) {
      skipped = 0;
    } else {
      for (const ArrayId id : task.inputs) piled_bytes += group.makes(id) ? trace.arrays[id].bytes() : 0;
      defers_effect |= has_effect(trace, task);
      deferred_arrays.insert(task.outputs.begin(), task.outputs.end());
      deferred.push_back(std::move(task));
      ++skipped;
    }
  }
  pending.insert(pending.begin(), std::move_iterator(deferred.begin()), std::move_iterator(deferred.end()));
}

}  // namespace

void fuse_bands(Trace& trace, int threads) {
  constexpr double min_first_cycles = 4'000;
  Banding banding{trace, threads};
  std::deque<Task> pending(std::move_iterator(trace.tasks.begin()), std::move_iterator(trace.tasks.end()));
  std::vector<Task> tasks;
  while (!pending.empty()) {
    Task first = std::move(pending.front());
    pending.pop_front();
    Group group(banding);
    if (estimate_cycles(trace, first) < min_first_cycles || !group.try_add(first)) {
      tasks.push_back(std::move(first));
      continue;
    }
    grow(group, trace, pending, tasks);
    group.is_worthwhile() ? group.write_bands(tasks) : group.write_unchanged(tasks);
  }
  trace.tasks = std::move(tasks);
}

}  // namespace runnel
