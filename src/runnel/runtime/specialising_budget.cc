#include "runnel/runtime/specialising_budget.h"

#include <algorithm>

namespace runnel {
namespace {

// Shapes are specialised at first sight until that has cost this much more than it has saved.
constexpr int64_t max_debt = 4 * SpecialisingBudget::usual_cost;
constexpr int64_t max_unrolling_debt = 3 * SpecialisingBudget::unrolling_cost;
// More shapes than this, taking turns, would push each other's segments out of the cache.
constexpr size_t max_sightings = 1024;

void repay(int64_t& debt, int64_t runs) { debt = std::max<int64_t>(0, debt - runs); }

}  // namespace

void SpecialisingBudget::note_hits(int64_t hits) {
  repay(debt_, hits);
  repay(unrolling_debt_, hits);
}

bool SpecialisingBudget::should_specialise(size_t hash_of_shapes) {
  repay(unrolling_debt_, 1);
  if (debt_ >= max_debt) {
    if (sightings_.size() > max_sightings) sightings_.clear();
    if (++sightings_[hash_of_shapes] < last_cost_) return false;
    sightings_.erase(hash_of_shapes);
  }
  debt_ = std::min(debt_, max_debt) + usual_cost;
  return true;
}

void SpecialisingBudget::note_cost(int64_t runs) {
  last_cost_ = runs;
  repay(debt_, usual_cost - runs);
}

bool SpecialisingBudget::may_unroll() const { return unrolling_debt_ < max_unrolling_debt - unrolling_cost / 2; }

}  // namespace runnel
