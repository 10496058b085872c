#pragma once

// What the thread pool and the crew share.

#include "runnel/base/function_ref.h"

namespace runnel {

/// Returns whether `ready()` came true within a few hundred microseconds.
bool spin_until(FunctionRef<bool()> ready);

/// How many times `fork` was called on the way to this process, since this was first called.
int fork_count();

/// Linux often wakes a thread on the CPU of the one that woke it, and then leaves the two to share that CPU for as long
/// as a second while another is idle. Being barred from the CPU for a moment moves the thread.
void leave_cpu(int cpu);

}  // namespace runnel
