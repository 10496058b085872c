#pragma once

#include <cstddef>
#include <cstdint>

namespace runnel {

/// What the work of a split loop's passes has cost lately, since sizes that depend on data leave no other way to know.
/// It decides only which thread runs a pass. The steps, and so the results, are the same wherever they run.
class PassCosts {
 public:
  /// `bytes` are what a pass hands on to its stores.
  void note_in_turn(double seconds, size_t bytes);
  void note_side_by_side(double seconds, size_t bytes);

  /// Whether a pass repays handing it to another thread.
  bool is_worth_a_thread() const { return latest_seconds_ >= min_seconds; }
  /// Cheap passes are timed now and then, in case their inputs have grown.
  bool should_time_pass() { return cheap_passes_++ % passes_between_timings == 0; }
  /// The most passes to have under way, if `width` run at a time.
  int wave_size(int width) const;
  /// Whether passes that are too few for all the threads should take one each, or take turns with the whole pool.
  bool prefers_side_by_side(int passes);

 private:
  // Moving a pass's values between cores takes a microsecond or two, and waking a worker costs the caller a few more.
  static constexpr double min_seconds = 10e-6;
  static constexpr uint32_t passes_between_timings = 32;

  double latest_seconds_ = 0;
  double in_turn_seconds_ = 0;
  double side_by_side_seconds_ = 0;
  size_t bytes_ = 0;
  uint32_t cheap_passes_ = 0;
  uint32_t choices_ = 0;
};

}  // namespace runnel
