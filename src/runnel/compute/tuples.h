#pragma once

#include <cstdint>
#include <span>

namespace runnel {

/// Reads a tuple of `indices` for each of `places`, with an index for each of `sizes`, and writes its row-major number,
/// or -1 if it is out of range. Gives whether all were in range.
bool flatten_tuples(const int32_t* indices, std::span<const int64_t> sizes, std::span<int64_t> places);
bool flatten_tuples(const int64_t* indices, std::span<const int64_t> sizes, std::span<int64_t> places);

}  // namespace runnel
