#include "runnel/compute/device.h"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>

#include "runnel/base/memory.h"

namespace runnel {
namespace {

/// Eight sizes to each doubling: few enough for blocks to be reused, and at most an eighth is wasted.
size_t block_size_for(size_t bytes) { return round_up(bytes, std::max(std::bit_floor(bytes) / 8, device_alignment)); }

}  // namespace

class Device::SpareBlocks {
 public:
  static std::shared_ptr<SpareBlocks> make() {
    const std::scoped_lock lock(Registry::get().mutex);
    std::erase_if(Registry::get().all, [](const auto& blocks) { return blocks.expired(); });
    auto blocks = std::make_shared<SpareBlocks>();
    Registry::get().all.push_back(blocks);
    return blocks;
  }

  /// Sessions and eager contexts may share a card.
  static void free_those_of_every_device() {
    const std::scoped_lock lock(Registry::get().mutex);
    for (const std::weak_ptr<SpareBlocks>& entry : Registry::get().all) {
      if (const std::shared_ptr<SpareBlocks> blocks = entry.lock()) blocks->free_all();
    }
  }

  /// The one at the lowest address, so that the same requests get the same blocks. Null if there is none.
  Memory take(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    const auto found = blocks_.lower_bound({bytes, 0});
    return found != blocks_.end() && found->first.first == bytes ? std::move(blocks_.extract(found).mapped()) : nullptr;
  }

  void put(size_t bytes, const Memory& block) {
    const std::scoped_lock lock(mutex_);
    blocks_.emplace(std::pair(bytes, reinterpret_cast<uintptr_t>(block.get())), block);
  }

  void free_all() {
    const std::scoped_lock lock(mutex_);
    blocks_.clear();
  }

 private:
  struct Registry {
    static Registry& get() {
      static auto* const registry = new Registry;  // Never destroyed, since static objects may use devices.
      return *registry;
    }

    std::mutex mutex;
    std::vector<std::weak_ptr<SpareBlocks>> all;
  };

  std::mutex mutex_;
  std::map<std::pair<size_t, uintptr_t>, Memory> blocks_;  // By size and address.
};

Device::Device(Info info) : info_(std::move(info)), spare_blocks_(SpareBlocks::make()) {}

Device::~Device() = default;

std::string Device::name() const { return fmt::format("gpu:{}", info_.index); }

Device::Memory Device::allocate(size_t bytes) {
  try {
    return allocate_new(bytes);
  } catch (const ResourceExhausted&) {
    SpareBlocks::free_those_of_every_device();
    return allocate_new(bytes);
  }
}

Device::Memory Device::borrow(size_t bytes) {
  bytes = block_size_for(bytes);
  Memory block = spare_blocks_->take(bytes);
  if (!block) block = allocate(bytes);
  return {block.get(), [spare_blocks = spare_blocks_, bytes, block](std::byte*) { spare_blocks->put(bytes, block); }};
}

void Device::free_spare_blocks() { spare_blocks_->free_all(); }

void Device::drain(void (Device::*wait)()) noexcept {
  try {
    (this->*wait)();
  } catch (...) {
    return;
  }
}

}  // namespace runnel
