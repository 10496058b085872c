#include "runnel/runtime/pass_costs.h"

#include <algorithm>

namespace runnel {

void PassCosts::note_in_turn(double seconds, size_t bytes) {
  latest_seconds_ = in_turn_seconds_ = seconds;
  bytes_ = bytes;
}

void PassCosts::note_side_by_side(double seconds, size_t bytes) {
  latest_seconds_ = side_by_side_seconds_ = seconds;
  bytes_ = bytes;
}

int PassCosts::wave_size(int width) const {
  // Threads wait for each other at the end of a wave, so several rounds even out passes of different lengths.
  constexpr size_t max_rounds = 8;
  constexpr size_t max_waiting_bytes = size_t{64} << 20;
  return width * static_cast<int>(std::clamp<size_t>(max_waiting_bytes / width / (bytes_ + 1), 1, max_rounds));
}

bool PassCosts::prefers_side_by_side(int passes) {
  // The way that seems slower gets a trial too: soon, since a first run is slow either way, and then seldom.
  constexpr uint32_t first_trial = 2;
  constexpr uint32_t choices_between_trials = 128;
  if (passes < 2) return false;
  const bool seems_faster = side_by_side_seconds_ < passes * in_turn_seconds_;
  return seems_faster != (choices_++ % choices_between_trials == first_trial);
}

}  // namespace runnel
