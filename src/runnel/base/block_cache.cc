#include "runnel/base/block_cache.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <span>

#include "runnel/base/error.h"
#include "runnel/base/memory.h"

namespace runnel {
namespace {

/// Eight sizes to each power of two, so that shapes that change a little still find a block.
size_t rounded(size_t bytes) { return round_up(bytes, std::bit_floor(bytes) / 8); }

#ifdef __SANITIZE_ADDRESS__
constexpr bool is_sanitized = true;  // Keeping and padding blocks would hide mistakes from it.
#else
constexpr bool is_sanitized = false;
#endif

constexpr size_t min_kept_bytes = size_t{128} << 10;
constexpr size_t max_kept_bytes = size_t{256} << 20;

bool is_worth_keeping(size_t bytes) { return !is_sanitized && bytes >= min_kept_bytes && bytes <= max_kept_bytes; }

/// An aligned `malloc` splits off and frees the padding at each end, which takes several times as long as a plain one.
bool is_padded(size_t bytes) { return !is_sanitized && bytes < min_kept_bytes; }

/// The byte before the block says how far into the allocation it starts.
void* allocate_padded(size_t bytes) {
  auto* const start = static_cast<uint8_t*>(std::malloc(bytes + cache_line_bytes));
  if (!start) throw ResourceExhausted("cannot allocate {} bytes", bytes);
  const size_t padding = cache_line_bytes - reinterpret_cast<uintptr_t>(start) % cache_line_bytes;
  start[padding - 1] = static_cast<uint8_t>(padding);
  return start + padding;
}

void free_padded(void* block) {
  auto* const bytes = static_cast<uint8_t*>(block);
  std::free(bytes - bytes[-1]);
}

/// It has no destructor, since tensors may outlive any static object.
class BlockCache {
 public:
  void* take(size_t bytes) {
    std::unique_lock lock(mutex_);
    const std::span<Block> spares = std::span(spares_).first(count_);
    const auto newest = std::ranges::find(spares.rbegin(), spares.rend(), bytes, &Block::bytes);
    void* data = newest != spares.rend() ? remove(spares.rend() - newest - 1) : nullptr;
    most_used_ = std::max(most_used_, used_ + bytes);
    while (count_ > 0 && used_ + bytes + spare_bytes_ > most_used_ + most_used_ / 4) std::free(remove(0));
    if (!data) {
      lock.unlock();  // Short of memory, it clears this cache.
      data = allocate_aligned(bytes);
      lock.lock();
    }
    used_ += bytes;
    return data;
  }

  void give_back(void* data, size_t bytes) {
    const std::scoped_lock lock(mutex_);
    used_ -= bytes;
    spare_bytes_ += bytes;
    while (count_ == spares_.size() || (count_ > 0 && spare_bytes_ > max_spare_bytes)) std::free(remove(0));
    spares_[count_++] = {data, bytes};
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    while (count_ > 0) std::free(remove(count_ - 1));
    most_used_ = used_;
  }

  std::mutex& mutex() { return mutex_; }

 private:
  static constexpr size_t max_spare_bytes = size_t{512} << 20;

  struct Block {
    void* data;
    size_t bytes;
  };

  void* remove(size_t index) {
    const Block block = spares_[index];
    std::copy(spares_.data() + index + 1, spares_.data() + count_, spares_.data() + index);
    --count_;
    spare_bytes_ -= block.bytes;
    return block.data;
  }

  std::mutex mutex_;
  std::array<Block, 256> spares_{};  // Oldest first.
  size_t count_ = 0;
  size_t spare_bytes_ = 0;
  size_t used_ = 0;
  size_t most_used_ = 0;
};

constinit BlockCache blocks;

BlockCache& cache() {
  // A child of `fork` must not inherit the lock from a thread that it does not have.
  const auto unlock = [] { blocks.mutex().unlock(); };
  [[maybe_unused]] static const int registered = pthread_atfork([] { blocks.mutex().lock(); }, unlock, unlock);
  return blocks;
}

}  // namespace

void* take_block(size_t bytes) {
  if (is_padded(bytes)) return allocate_padded(bytes);
  return is_worth_keeping(bytes) ? cache().take(rounded(bytes)) : allocate_aligned(bytes);
}

void return_block(void* block, size_t bytes) {
  if (is_padded(bytes)) return free_padded(block);
  is_worth_keeping(bytes) ? cache().give_back(block, rounded(bytes)) : std::free(block);
}

void free_spare_blocks() { cache().clear(); }

}  // namespace runnel
