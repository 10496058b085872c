#pragma once

// Values that stay in a device's memory between the segments of a run, on their way to and from collectives.

#include <map>
#include <memory>
#include <mutex>

#include "runnel/compute/device.h"
#include "runnel/tensor/tensor.h"

namespace runnel {

class DeviceHeap;

/// A run holds it in a scalar variant, so that whatever takes it for an array of the host meets an error of type.
class DeviceTensor final : public Object {
 public:
  DeviceTensor(std::shared_ptr<DeviceHeap> heap, DType dtype, Shape shape);
  /// Null unless `value` holds one.
  static const DeviceTensor* in(const Tensor& value);

  std::string kind() const override { return "tensor on a device"; }
  DeviceHeap& heap() const { return *heap_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  std::byte* address() const { return memory_.get(); }
  Tensor download() const;

 private:
  std::shared_ptr<DeviceHeap> heap_;
  DType dtype_;
  Shape shape_;
  Device::Memory memory_;
};

/// It keeps its blocks, since freeing one waits for the whole device, and so that a steady run has steady addresses.
class DeviceHeap : public std::enable_shared_from_this<DeviceHeap> {
 public:
  explicit DeviceHeap(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  Device& device() const { return *device_; }
  /// These give a value that holds a `DeviceTensor`, which must not be empty.
  Tensor allocate(DType dtype, Shape shape);
  Tensor upload(const Tensor& tensor);

 private:
  friend DeviceTensor;
  Device::Memory take_block(size_t bytes);

  std::shared_ptr<Device> device_;
  std::mutex mutex_;
  /// By size, which is a power of two. One that nothing else holds is free.
  std::multimap<size_t, Device::Memory> blocks_;
};

}  // namespace runnel
