#pragma once

#include <memory>
#include <mutex>

#include "runnel/compute/device_tensor.h"
#include "runnel/runtime/session.h"

namespace runnel {

/// Loads the module for a name such as "gpu:1". Null for "cpu".
std::shared_ptr<Device> open_device(const std::string& name, bool allow_tf32);

/// A session's device, and the memory that its segments take turns to use.
class DeviceContext {
 public:
  /// Null if the session has only the CPU.
  static std::unique_ptr<DeviceContext> open(const SessionOptions& options);
  explicit DeviceContext(std::shared_ptr<Device> device)
      : device_(std::move(device)), heap_(device_->can_link() ? std::make_shared<DeviceHeap>(device_) : nullptr) {}

  const std::shared_ptr<Device>& device() const { return device_; }
  /// Null unless values stay on the device between segments, which they do only if it has a link.
  DeviceHeap* heap() const { return heap_.get(); }
  /// Held for the whole of a segment, and taken before any variable's lock.
  std::mutex& turn() { return turn_; }
  /// Both only grow, and lose their contents when they do.
  std::byte* reserve_arena(size_t bytes) { return reserve(arena_, &Device::allocate, bytes); }
  std::byte* reserve_staging(size_t bytes) { return reserve(staging_, &Device::allocate_staging, bytes); }

 private:
  struct Buffer {
    Device::Memory memory;
    size_t bytes = 0;
  };
  std::byte* reserve(Buffer& buffer, Device::Memory (Device::*allocate)(size_t), size_t bytes);

  std::shared_ptr<Device> device_;
  std::shared_ptr<DeviceHeap> heap_;
  std::mutex turn_;
  Buffer arena_;
  Buffer staging_;
};

}  // namespace runnel
