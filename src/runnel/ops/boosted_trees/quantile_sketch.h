#pragma once

// Weighted quantile summaries, as in "XGBoost: A Scalable Tree Boosting System" (Chen and Guestrin, 2016), kept in
// levels as in "A Fast Algorithm for Approximate Quantiles in High Speed Data Streams" (Zhang and Wang, 2007).

#include <cstdint>
#include <span>
#include <vector>

namespace runnel::trees {

/// A row of the ops' summaries. A value's rank is the weight of those below it.
struct RankedValue {
  /// The least weight that lies at or below the value, and the most that lies below it.
  float least_through() const { return min_rank + weight; }
  float most_below() const { return max_rank - weight; }

  float value;
  float weight;
  float min_rank;
  float max_rank;
};

/// In order of value.
using Summary = std::vector<RankedValue>;

/// How closely a stream is summarized.
class Precision {
 public:
  /// Ranks are off by at most `epsilon` of the total weight, for up to `max_elements` values. Throws `InvalidArgument`
  /// unless `epsilon` lies between 0 and 1 and `max_elements` is positive.
  Precision(float epsilon, int64_t max_elements);

  double epsilon() const { return epsilon_; }
  /// The size to which a level is cut.
  int64_t block() const { return block_; }

 private:
  double epsilon_;
  int64_t block_ = 2;
};

/// Merges summaries like a binary counter, so that each is thinned only a logarithmic number of times.
class QuantileSketch {
 public:
  void add(Summary summary, const Precision& precision);
  /// `weights` has one element, or one for each value. NaNs, and values whose weight is not positive, are left out.
  void add(std::span<const float> values, std::span<const float> weights, const Precision& precision);
  /// Gives the summary of everything, and starts afresh.
  Summary finish();

 private:
  std::vector<Summary> levels_;
};

/// Up to `count` different values that are spread over the weight. The least and the greatest are always among them.
std::vector<float> pick_boundaries(Summary summary, int64_t count);
/// The values at `count` evenly spaced ranks from first to last, or none if the summary is empty.
std::vector<float> pick_quantiles(const Summary& summary, int64_t count);

}  // namespace runnel::trees
