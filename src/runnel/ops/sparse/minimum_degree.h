#pragma once

#include <cstdint>
#include <span>

namespace runnel {

/// Fills `order` with the approximate minimum degree order of the symmetric matrix whose lower triangle is in these
/// compressed rows. Each row's columns must be in order.
void order_by_minimum_degree(std::span<const int64_t> splits, std::span<const int32_t> columns,
                             std::span<int32_t> order);

}  // namespace runnel
