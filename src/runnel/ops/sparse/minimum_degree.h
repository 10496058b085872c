#pragma once

#include <cstdint>
#include <span>

namespace runnel {

/// Fills `order` with the approximate minimum degree order of the symmetric matrix whose lower triangle is in these
/// compressed rows. The splits start from zero.
void order_by_minimum_degree(std::span<const int32_t> splits, std::span<const int32_t> columns,
                             std::span<int32_t> order);

}  // namespace runnel
