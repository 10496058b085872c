#include "runnel/ops/boosted_trees/quantile_sketch.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "runnel/base/error.h"

namespace runnel::trees {
namespace {

struct WeightedValue {
  float value;
  float weight;
};

/// Unsigned numbers in the same order as the floats.
uint32_t sort_key(float value) {
  const auto bits = std::bit_cast<int32_t>(value);
  return static_cast<uint32_t>(bits ^ ((bits >> 31) | INT32_MIN));
}

/// A radix sort: on blocks of a few thousand it is several times as fast as comparing.
void sort_by_value(std::vector<WeightedValue>& items) {
  std::array<std::array<size_t, 256>, sizeof(float)> places{};
  const auto digit = [](WeightedValue item, size_t byte) { return (sort_key(item.value) >> (8 * byte)) & 0xFF; };
  for (const WeightedValue item : items) {
    for (size_t byte = 0; byte < places.size(); ++byte) ++places[byte][digit(item, byte)];
  }
  std::vector<WeightedValue> sorted(items.size());
  for (size_t byte = 0; byte < places.size(); ++byte) {
    std::exclusive_scan(places[byte].begin(), places[byte].end(), places[byte].begin(), size_t{0});
    for (const WeightedValue item : items) sorted[places[byte][digit(item, byte)]++] = item;
    items.swap(sorted);
  }
}

Summary exact_summary(std::vector<WeightedValue>& items) {
  sort_by_value(items);
  Summary summary;
  summary.reserve(items.size());
  float below = 0;
  for (size_t i = 0; i < items.size();) {
    auto [value, weight] = items[i++];
    for (; i < items.size() && items[i].value == value; ++i) weight += items[i].weight;
    summary.push_back({value, weight, below, below + weight});
    below += weight;
  }
  return summary;
}

/// A summary that is read from its least value up.
class Cursor {
 public:
  explicit Cursor(const Summary& summary) : summary_(summary) {}

  bool is_before(const Cursor& other) const { return !is_done() && (other.is_done() || value() < other.value()); }
  bool is_done() const { return next_ == summary_.size(); }
  const RankedValue& take() { return summary_[next_++]; }
  /// What this summary adds to the ranks of a value that falls just before its next one.
  RankedValue gap() const {
    return {.min_rank = next_ == 0 ? 0 : summary_[next_ - 1].least_through(),
            .max_rank = is_done() ? summary_.back().max_rank : summary_[next_].most_below()};
  }

 private:
  float value() const { return summary_[next_].value; }

  const Summary& summary_;
  size_t next_ = 0;
};

/// Its error is no more than the larger of theirs.
Summary merged(const Summary& first, const Summary& second) {
  if (first.empty() || second.empty()) return first.empty() ? second : first;
  Summary all;
  all.reserve(first.size() + second.size());
  for (Cursor a(first), b(second); !a.is_done() || !b.is_done();) {
    const bool only_a = a.is_before(b), only_b = b.is_before(a);
    const RankedValue x = only_b ? a.gap() : a.take(), y = only_a ? b.gap() : b.take();
    all.push_back({only_b ? y.value : x.value, x.weight + y.weight, x.min_rank + y.min_rank, x.max_rank + y.max_rank});
  }
  return all;
}

/// The most weight that can lie strictly between two values.
float weight_between(const RankedValue& low, const RankedValue& high) {
  return high.most_below() - low.least_through();
}

/// Keeps about `size` values, both ends among them. It skips no more than `share` of the weight at a time, or one part
/// in `size` if that is more, and spreads its choices evenly over the rows, so that light values are represented too.
void thin(Summary& summary, int64_t size, double share) {
  size = std::max<int64_t>(size, 2);
  const int64_t rows = std::ssize(summary);
  if (rows <= size) return;
  const double widest = summary.back().max_rank * std::max(1.0 / static_cast<double>(size), share);
  int64_t kept = 1, steps = 0;
  for (int64_t last = 0; last + 1 < rows; ++kept) {
    int64_t reach = last;
    while (reach + 1 < rows && steps * size < kept * rows &&
           weight_between(summary[last], summary[reach + 1]) <= widest) {
      ++reach;
      ++steps;
    }
    last = std::max(reach, last + 1);
    summary[kept] = summary[last];
  }
  summary.resize(kept);
}

/// The largest share of the weight by which a rank may be off.
double rank_error(const Summary& summary) {
  float widest = 0;
  for (size_t i = 1; i < summary.size(); ++i) {
    const RankedValue& row = summary[i];
    widest = std::max({widest, row.max_rank - row.min_rank - row.weight, weight_between(summary[i - 1], row)});
  }
  return static_cast<double>(widest) / summary.back().max_rank;
}

/// Drops the inner value whose loss leaves the narrowest gap.
void drop_least_needed(Summary& summary) {
  const auto gap = [&](size_t i) { return weight_between(summary[i - 1], summary[i + 1]); };
  size_t least = 1;
  for (size_t i = 2; i + 1 < summary.size(); ++i) {
    if (gap(i) < gap(least)) least = i;
  }
  summary.erase(summary.begin() + static_cast<int64_t>(least));
}

}  // namespace

// Each level adds an error of one part in `block`. This finds the fewest levels that hold all the elements.
Precision::Precision(float epsilon, int64_t max_elements) : epsilon_(epsilon) {
  if (!(epsilon > 0 && epsilon < 1)) throw InvalidArgument("epsilon is {}, and must lie between 0 and 1", epsilon);
  if (max_elements < 1) throw InvalidArgument("max_elements is {}, and must be positive", max_elements);
  constexpr double boundless = 0x1p60;
  for (int levels = 1; std::ldexp(static_cast<double>(block_), levels) < static_cast<double>(max_elements); ++levels) {
    block_ = static_cast<int64_t>(std::min(std::ceil(levels / epsilon_) + 1, boundless));
  }
}

void QuantileSketch::add(Summary summary, const Precision& precision) {
  if (summary.empty()) return;
  thin(summary, precision.block(), precision.epsilon());
  for (Summary& level : levels_) {
    const bool was_free = level.empty();
    summary = merged(summary, std::exchange(level, {}));
    if (was_free || std::ssize(summary) <= precision.block() + 1) {
      level = std::move(summary);
      return;
    }
    thin(summary, precision.block(), precision.epsilon());
  }
  levels_.push_back(std::move(summary));
}

void QuantileSketch::add(std::span<const float> values, std::span<const float> weights, const Precision& precision) {
  std::vector<WeightedValue> items;
  for (size_t i = 0; i < values.size(); ++i) {
    const float weight = weights[weights.size() == 1 ? 0 : i];
    if (weight > 0 && !std::isnan(values[i])) items.push_back({values[i], weight});
    if (std::ssize(items) < 2 * precision.block() && i + 1 < values.size()) continue;
    add(exact_summary(items), precision);
    items.clear();
  }
}

Summary QuantileSketch::finish() {
  Summary all;
  for (const Summary& level : std::exchange(levels_, {})) all = merged(all, level);
  return all;
}

std::vector<float> pick_boundaries(Summary summary, int64_t count) {
  if (summary.empty()) return {};
  thin(summary, count, static_cast<float>(rank_error(summary) + 1.0 / static_cast<double>(count)));
  while (std::ssize(summary) > std::max<int64_t>(count, 2)) drop_least_needed(summary);
  std::vector<float> boundaries;
  for (const RankedValue& row : summary) {
    if (boundaries.empty() || row.value != boundaries.back()) boundaries.push_back(row.value);
  }
  return boundaries;
}

std::vector<float> pick_quantiles(const Summary& summary, int64_t count) {
  if (summary.empty()) return {};
  std::vector<float> quantiles(count);
  const auto gaps = static_cast<float>(std::max<int64_t>(count - 1, 1));
  auto low = summary.begin();
  const auto last = summary.end() - 1;
  for (int64_t i = 0; i < count; ++i) {
    // Doubled, to be compared with sums of two ranks in place of their means.
    const float target = 2 * (static_cast<float>(i) * last->max_rank / gaps);
    while (low != last && target >= low[1].min_rank + low[1].max_rank) ++low;
    const bool is_nearer_low = low == last || target < low->least_through() + low[1].most_below();
    quantiles[i] = is_nearer_low ? low->value : low[1].value;
  }
  return quantiles;
}

}  // namespace runnel::trees
