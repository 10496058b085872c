#include "runnel/compute/device_tensor.h"

namespace runnel {

bool suits_device(DType dtype, const Shape& shape) {
  constexpr int64_t max_index_elements = 4096;
  return is_plain(dtype) && shape.size() > (floats.contains(dtype) ? 0 : max_index_elements);
}

DeviceTensor::DeviceTensor(Device& device, DType dtype, Shape shape, Device::Memory memory)
    : device_(device.shared_from_this()),
      outline_(Tensor::wrap(dtype, std::move(shape), memory.get())),
      memory_(std::move(memory)) {}

std::shared_ptr<DeviceTensor> DeviceTensor::allocate(Device& device, DType dtype, const Shape& shape) {
  return std::make_shared<DeviceTensor>(device, dtype, shape, device.borrow(checked_byte_size(dtype, shape)));
}

std::shared_ptr<DeviceTensor> DeviceTensor::upload(Device& device, const Tensor& tensor) {
  std::shared_ptr<DeviceTensor> uploaded = allocate(device, tensor.dtype(), tensor.shape());
  device.copy_now(uploaded->address(), tensor.data(), tensor.byte_size());
  return uploaded;
}

const DeviceTensor* DeviceTensor::in(const Tensor& value) {
  if (value.dtype() != DType::variant || value.size() != 1) return nullptr;
  return dynamic_cast<const DeviceTensor*>(value.item<Variant>().object.get());
}

std::shared_ptr<DeviceTensor> DeviceTensor::reshaped(Shape shape) const {
  return std::make_shared<DeviceTensor>(*device_, dtype(), std::move(shape), memory_);
}

const Tensor& DeviceTensor::on_host() const {
  const std::scoped_lock lock(mutex_);
  if (!on_host_.valid()) {
    Tensor fetched(dtype(), shape());
    device_->copy_now(fetched.data(), address(), fetched.byte_size());
    on_host_ = std::move(fetched);
  }
  return on_host_;
}

}  // namespace runnel
