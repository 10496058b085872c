#include "runnel/ops/random/alias_table.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace runnel {
namespace {

float sum_of(std::span<const float> weights) { return std::accumulate(weights.begin(), weights.end(), 0.0F); }

}  // namespace

AliasTable::AliasTable(std::span<const float> weights, std::string_view what) {
  if (!accepts(weights)) {
    throw InvalidArgument("the {} must not be negative, and need a finite sum above zero. It is {}", what,
                          sum_of(weights));
  }
  share_slots(weights);
}

bool AliasTable::accepts(std::span<const float> weights) {
  return std::ranges::none_of(weights, [](float weight) { return weight < 0; }) && std::isnormal(sum_of(weights));
}

void AliasTable::share_slots(std::span<const float> weights) {
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  std::vector<double> unplaced(weights.size());  // In slots.
  std::vector<uint32_t> light;
  std::vector<uint32_t> heavy;
  for (uint32_t id = 0; id < weights.size(); ++id) {
    unplaced[id] = weights[id] * static_cast<double>(weights.size()) / sum;
    (unplaced[id] < 1 ? light : heavy).push_back(id);
  }
  slots_.resize(weights.size());
  while (!light.empty() && !heavy.empty()) {
    const uint32_t owner = light.back();
    const uint32_t guest = heavy.back();
    slots_[owner] = {static_cast<float>(unplaced[owner]), guest};
    unplaced[guest] -= 1 - unplaced[owner];
    if (unplaced[guest] < 1) {
      light.back() = guest;
      heavy.pop_back();
    } else {
      light.pop_back();
    }
  }
}

}  // namespace runnel
