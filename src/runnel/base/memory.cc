#include "runnel/base/memory.h"

#include <sys/mman.h>

#include <algorithm>

#include "runnel/base/error.h"

namespace runnel {

void* allocate_aligned(size_t bytes) {
  // Weights and arenas are streamed through, and huge pages spare most of their TLB misses and page faults.
  constexpr size_t huge_page_bytes = size_t{2} << 20;
  const bool huge = bytes >= huge_page_bytes;
  void* data = nullptr;
  if (posix_memalign(&data, huge ? huge_page_bytes : cache_line_bytes, std::max<size_t>(bytes, 1)) != 0) {
    throw ResourceExhausted("cannot allocate {} bytes", bytes);
  }
  if (huge) madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

void ScratchBuffer::grow(size_t bytes) {
  data_.reset();
  capacity_ = 0;
  data_.reset(static_cast<std::byte*>(allocate_aligned(bytes)));
  capacity_ = bytes;
}

}  // namespace runnel
