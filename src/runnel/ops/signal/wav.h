#pragma once

#include <cstdint>
#include <string>

#include "runnel/base/thread_pool.h"
#include "runnel/tensor/tensor.h"

namespace runnel {

/// A 16-bit WAV file of `samples`, which are float32 [frames, channels] from -1 to 1.
std::string encode_wav(const Tensor& samples, int64_t sample_rate, ThreadPool& pool);

}  // namespace runnel
