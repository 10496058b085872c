#pragma once

// The primitives whose kernels Runnel writes itself. Each throws `Unimplemented` for a form that it lacks.

#include "runnel/cuda/kernel.h"

namespace runnel::cuda {

Step generate(const Map& map, const Queue& queue);
Step generate(const Copy& copy, const Queue& queue);
Step generate(const ZeroPad& pad, const Queue& queue);
Step generate(const Concat& concat, const Queue& queue);
Step generate(const Pool& pool, const Queue& queue);
Step generate(const Softmax& softmax, const Queue& queue);
Step generate(const CrossEntropy& loss, const Queue& queue);
Step generate(const PickRows& pick, const Queue& queue);
Step generate(const PlaceRows& place, const Queue& queue);
Step generate(const RandomFill& fill, const Queue& queue);

/// Copies between any two arrays that the GPU can reach, each of which starts on a cache line.
Step generate_transfer(size_t bytes, const Queue& queue);

}  // namespace runnel::cuda
