#include "runnel/base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>

#include "runnel/base/error.h"

namespace runnel {
namespace {

constexpr size_t page_bytes = 4096;
constexpr size_t huge_page_bytes = size_t{2} << 20;

/// Linux grants memory beyond a container's limit, and kills the process when it is used.
void check_container_has_room(size_t bytes) {
  size_t limit = 0;
  if (!(std::ifstream("/sys/fs/cgroup/memory.max") >> limit) &&
      !(std::ifstream("/sys/fs/cgroup/memory/memory.limit_in_bytes") >> limit)) {
    return;
  }
  size_t mapped_pages = 0;
  size_t resident_pages = 0;
  size_t file_pages = 0;  // The system can drop these.
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages >> file_pages;
  const size_t used = (resident_pages - file_pages) * sysconf(_SC_PAGESIZE);
  if (bytes > limit - std::min(used, limit)) {
    throw ResourceExhausted("cannot allocate {} bytes: {} are in use, and the container's limit is {}", bytes, used,
                            limit);
  }
}

/// Weights and arenas are streamed through, and huge pages spare most of their TLB misses and page faults. A block of
/// at least `aligned_from` bytes starts on one.
void* allocate(size_t bytes, size_t aligned_from) {
  constexpr size_t min_checked_bytes = size_t{32} << 20;  // Asking takes far less time than filling this many.
  if (bytes >= min_checked_bytes) check_container_has_room(bytes);
  void* data = nullptr;
  if (posix_memalign(&data, bytes >= aligned_from ? huge_page_bytes : cache_line_bytes, std::max<size_t>(bytes, 1)) !=
      0) {
    throw ResourceExhausted("cannot allocate {} bytes", bytes);
  }
  if (bytes >= huge_page_bytes) {
    const size_t into_page = reinterpret_cast<uintptr_t>(data) % page_bytes;
    madvise(static_cast<std::byte*>(data) - into_page, bytes + into_page, MADV_HUGEPAGE);
  }
  return data;
}

}  // namespace

void* allocate_aligned(size_t bytes) {
  // Below this, glibc hands a freed block out again, unless its alignment makes each request larger than the last
  // block. A result that is faulted in afresh on every run costs more than computing it.
  constexpr size_t never_reused_bytes = size_t{32} << 20;
  return allocate(bytes, never_reused_bytes);
}

void ScratchBuffer::grow(size_t bytes) {
  data_.reset();
  capacity_ = 0;
  data_.reset(static_cast<std::byte*>(allocate(bytes, huge_page_bytes)));
  capacity_ = bytes;
}

}  // namespace runnel
