#pragma once

// Values that stay in a device's memory: between the segments of a run, and as the results of eager ops.

#include <memory>
#include <mutex>

#include "runnel/compute/device.h"
#include "runnel/tensor/tensor.h"

namespace runnel {

/// Whether an array is better left on a device that has made it. A few integers or flags are more likely to decide a
/// shape or a branch, which only the host can do, and it is through them before a device has started.
bool suits_device(DType dtype, const Shape& shape);

/// Plain elements, at least one, that never change. The work that makes them may still be queued.
class DeviceTensor final : public Object {
 public:
  DeviceTensor(Device& device, DType dtype, Shape shape, Device::Memory memory);
  static std::shared_ptr<DeviceTensor> allocate(Device& device, DType dtype, const Shape& shape);
  static std::shared_ptr<DeviceTensor> upload(Device& device, const Tensor& tensor);

  /// A run holds one in a scalar variant, so that whatever takes it for an array of the host meets an error of type.
  static Tensor boxed(std::shared_ptr<DeviceTensor> tensor) { return scalar(Variant{std::move(tensor)}); }
  /// Null unless `value` holds one.
  static const DeviceTensor* in(const Tensor& value);

  std::string kind() const override { return "tensor on a device"; }
  Device& device() const { return *device_; }
  /// A tensor of the same type and shape, whose elements must not be touched.
  const Tensor& outline() const { return outline_; }
  DType dtype() const { return outline_.dtype(); }
  const Shape& shape() const { return outline_.shape(); }
  std::byte* address() const { return memory_.get(); }

  /// The same memory, under a shape of the same size.
  std::shared_ptr<DeviceTensor> reshaped(Shape shape) const;
  /// The first call waits for the device and fetches the elements.
  const Tensor& on_host() const;

 private:
  std::shared_ptr<Device> device_;
  Tensor outline_;
  Device::Memory memory_;
  mutable std::mutex mutex_;
  mutable Tensor on_host_;
};

}  // namespace runnel
