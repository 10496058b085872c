#pragma once

// The limits of this machine, which a step's speed is judged against. Each takes some tens of milliseconds to measure.

#include "runnel/base/thread_pool.h"

namespace runnel {

/// The float32 operations a second that the pool's threads reach together, in multiply-adds on registers alone.
double measure_peak_flops(ThreadPool& pool);

/// The bytes a second that they read together from more memory than a cache holds.
double measure_bandwidth(ThreadPool& pool);

}  // namespace runnel
