#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "runnel/compute/device.h"

namespace runnel {

/// A device made of the CPU's steps, which is strict where a GPU is: its work is done only when it is waited for, its
/// steps reach only its own memory, and a recording runs in the order least like the one that was given.
class HostDevice final : public Device {
 public:
  HostDevice() : Device({.model = "Test device", .memory_bytes = size_t{1} << 30}) {}
  Memory allocate_staging(size_t bytes) override;
  void copy_now(void* to, const void* from, size_t bytes) override;
  std::optional<Step> prepare(const Primitive& primitive, const StepOptions& options) override;
  Step prepare_transfer(size_t bytes) override;
  std::function<void()> record(std::span<const Command> commands) override;
  void synchronize() override;
  bool can_link() const override { return make_link != nullptr; }
  std::unique_ptr<DeviceLink> open_link() override { return make_link(); }

  bool holds(const void* address) { return side_of(address) == Side::device; }

  /// It has no step for a primitive that this accepts.
  std::function<bool(const Primitive&)> lacks = [](const Primitive&) { return false; };
  size_t capacity = SIZE_MAX;
  std::function<std::unique_ptr<DeviceLink>()> make_link;

  std::atomic<int> steps_run = 0;
  std::atomic<int> transfers = 0;
  std::atomic<int> immediate_copies = 0;
  std::atomic<int> recordings = 0;
  std::atomic<int> waits = 0;

 private:
  enum class Side : uint8_t { host, staging, device };
  using Work = std::vector<std::function<void()>>;

  Memory allocate_new(size_t bytes) override;
  void finish_queued_work();
  Memory add_block(size_t bytes, Side side);
  Side side_of(const void* address);
  Step queuing(Step step, bool is_transfer);

  std::mutex mutex_;
  struct Block {
    const std::byte* start;
    Side side;
    std::weak_ptr<std::byte> lent;
  };
  /// By end. Freed ones are dropped at the next allocation.
  std::map<const std::byte*, Block> blocks_;
  std::recursive_mutex queue_mutex_;
  Work queued_;
};

/// The one that RUNNEL_TEST_DEVICE names, such as "gpu", or else a new `HostDevice`.
std::shared_ptr<Device> device_for_tests();

}  // namespace runnel
