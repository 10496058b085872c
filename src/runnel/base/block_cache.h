#pragma once

// The C library gives large blocks back to the system as they are freed, and faulting their pages in again can take
// longer than computing what goes into them. These keep freed blocks for the next request of the same size.
//
// The blocks kept and those in use never add up to much more than the most that were ever in use.

#include <cstddef>

namespace runnel {

/// Memory that starts on a cache line. Throws `ResourceExhausted`.
void* take_block(size_t bytes);

/// `bytes` is what the block was taken for.
void return_block(void* block, size_t bytes);

/// Frees the blocks that are being kept.
void free_spare_blocks();

}  // namespace runnel
