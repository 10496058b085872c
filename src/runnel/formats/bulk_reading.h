#pragma once

// Most of the time that reading a large file takes goes in faulting fresh pages in, which threads can do side by side.

#include <cstdint>
#include <span>

#include "runnel/base/file.h"
#include "runnel/base/thread_pool.h"

namespace runnel {

/// `pool`, unless so few bytes are not worth waking its threads for.
ThreadPool& pool_for_file(uint64_t bytes, ThreadPool& pool);

/// Fills `bytes` from `offset` on, and gives their CRC-32C.
uint32_t read_with_crc(const InputFile& file, uint64_t offset, std::span<std::byte> bytes, ThreadPool& pool);

}  // namespace runnel
