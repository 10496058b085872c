#pragma once

#include <memory>
#include <mutex>

#include "runnel/compute/device_tensor.h"
#include "runnel/runtime/session.h"

namespace runnel {

/// Loads the module for a name such as "gpu:1". Null for "cpu".
std::shared_ptr<Device> open_device(const std::string& name, bool allow_tf32);

/// The device of a session or an eager context, and the memory that its segments take turns to use.
class DeviceContext {
 public:
  /// Null if the options ask only for the CPU.
  static std::shared_ptr<DeviceContext> open(const SessionOptions& options);
  DeviceContext(std::shared_ptr<Device> device, const SessionOptions& options)
      : device_(std::move(device)), precision_(options.precision), logs_placement_(options.log_placement) {}
  /// A result may keep the device for longer.
  ~DeviceContext() { device_->free_spare_blocks(); }
  DeviceContext(const DeviceContext&) = delete;
  DeviceContext& operator=(const DeviceContext&) = delete;

  const std::shared_ptr<Device>& device() const { return device_; }
  DType precision() const { return precision_; }
  bool logs_placement() const { return logs_placement_; }

  /// Held for the whole of a segment, and taken before any variable's lock. Only its holder may reserve.
  std::mutex& turn() { return turn_; }
  /// It only grows, and loses its contents when it does.
  std::byte* reserve_arena(size_t bytes);
  /// Memory that no queued work uses. It is the same each time, unless the caller `may_not_wait` for its own work.
  std::byte* reserve_staging(size_t bytes, bool may_not_wait);

 private:
  struct Buffer {
    Device::Memory memory;
    size_t bytes = 0;
  };
  void grow(Buffer& buffer, Device::Memory (Device::*allocate)(size_t), size_t bytes);

  std::shared_ptr<Device> device_;
  DType precision_;
  bool logs_placement_;
  std::mutex turn_;
  Buffer arena_;
  Buffer staging_;
  size_t busy_staging_bytes_ = 0;
};

}  // namespace runnel
