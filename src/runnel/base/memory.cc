#include "runnel/base/memory.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <fstream>

#include "runnel/base/block_cache.h"
#include "runnel/base/cgroup.h"
#include "runnel/base/error.h"

namespace runnel {
namespace {

constexpr size_t page_bytes = 4096;
constexpr size_t huge_page_bytes = size_t{2} << 20;

/// Without the pages of files, which the system can drop.
size_t resident_bytes() {
  size_t mapped_pages = 0;
  size_t resident_pages = 0;
  size_t file_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages >> file_pages;
  return (resident_pages - file_pages) * sysconf(_SC_PAGESIZE);
}

void give_back_idle_memory() {
  free_spare_blocks();
  malloc_trim(0);
}

/// Linux grants memory beyond a container's limit, and kills the process when it is used.
void check_container_has_room(size_t bytes) {
  constexpr size_t interval_bytes = size_t{32} << 20;  // Asking takes far less time than filling this many.
  static constinit std::atomic<size_t> unchecked_bytes = 0;
  if (unchecked_bytes.fetch_add(bytes, std::memory_order_relaxed) + bytes < interval_bytes) return;
  const size_t limit = cgroup_memory_bytes().value_or(INT64_MAX);
  const auto fits = [&] { return bytes <= limit - std::min(resident_bytes(), limit); };
  if (!fits()) {
    give_back_idle_memory();
    if (!fits()) {
      throw ResourceExhausted("cannot allocate {} bytes: {} are in use, and the container's limit is {}", bytes,
                              resident_bytes(), limit);
    }
  }
  unchecked_bytes.store(0, std::memory_order_relaxed);
}

/// Weights and arenas are streamed through, and huge pages spare most of their TLB misses and page faults. A block of
/// at least `aligned_from` bytes starts on one.
void* allocate(size_t bytes, size_t aligned_from) {
  check_container_has_room(bytes);
  void* data = nullptr;
  const size_t alignment = bytes >= aligned_from ? huge_page_bytes : cache_line_bytes;
  const auto is_granted = [&] { return posix_memalign(&data, alignment, std::max<size_t>(bytes, 1)) == 0; };
  if (!is_granted()) {
    give_back_idle_memory();
    if (!is_granted()) throw ResourceExhausted("cannot allocate {} bytes", bytes);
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
