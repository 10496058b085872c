#pragma once

#include <cstdint>
#include <span>

namespace runnel {

/// Sets `sums` to the weighted sum of as many consecutive `rows`, each of its own length, as there are `weights`.
void sum_weighted_rows(const float* rows, std::span<const float> weights, std::span<float> sums);
void sum_weighted_rows(const uint8_t* rows, std::span<const float> weights, std::span<float> sums);

}  // namespace runnel
