#pragma once

#include <chrono>

namespace runnel {

/// For a kernel that suspends until something happens that calls no `Resources::notify`, such as the arrival of a
/// message. This thread's next `Resources::wait` lasts no longer than `delay`. With none, it only yields the CPU.
void retry_within(std::chrono::nanoseconds delay);

}  // namespace runnel
