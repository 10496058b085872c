#pragma once

// The limits that a container, a service manager or a job scheduler has set for this process.

#include <cstdint>
#include <optional>

namespace runnel {

/// The quota of processor time, rounded up to whole CPUs.
std::optional<int64_t> cgroup_cpus();

std::optional<int64_t> cgroup_memory_bytes();

}  // namespace runnel
