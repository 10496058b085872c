#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>

namespace runnel {

/// Decides whether new shapes at one place are worth a segment, from what segments there have cost and saved. Costs are
/// in runs: as many as it takes for a segment to save the time that making it took.
class SpecialisingBudget {
 public:
  /// Specialising a short stretch takes about as long as running it unspecialised this many times.
  static constexpr int64_t usual_cost = 16;
  /// Unrolling a loop takes far longer than the rest.
  static constexpr int64_t unrolling_cost = 1024;

  /// For runs that found a segment.
  void note_hits(int64_t hits);
  /// Counts a run that found no segment, and charges the usual cost if it is to make one. Where shapes keep changing
  /// the debt stays at its limit. Shapes then wait until they have come often enough to have repaid a segment, so those
  /// that never come back cost nothing.
  bool should_specialise(size_t hash_of_shapes);
  /// Corrects that charge, once the segment has been traced.
  void note_cost(int64_t runs);

  /// The first few shapes may, whatever it costs.
  bool may_unroll() const;
  void note_unrolling() { unrolling_debt_ += unrolling_cost; }

 private:
  /// What has been spent and not yet paid back.
  int64_t debt_ = 0;
  int64_t unrolling_debt_ = 0;
  int64_t last_cost_ = usual_cost;
  /// How often shapes with each hash have run unspecialised.
  std::unordered_map<size_t, int64_t> sightings_;
};

}  // namespace runnel
