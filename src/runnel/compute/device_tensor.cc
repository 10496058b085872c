#include "runnel/compute/device_tensor.h"

#include <algorithm>
#include <bit>

namespace runnel {

DeviceTensor::DeviceTensor(std::shared_ptr<DeviceHeap> heap, DType dtype, Shape shape)
    : heap_(std::move(heap)),
      dtype_(dtype),
      shape_(std::move(shape)),
      memory_(heap_->take_block(checked_byte_size(dtype_, shape_))) {}

const DeviceTensor* DeviceTensor::in(const Tensor& value) {
  if (value.dtype() != DType::variant || value.size() != 1) return nullptr;
  return dynamic_cast<const DeviceTensor*>(value.item<Variant>().object.get());
}

Tensor DeviceTensor::download() const {
  Tensor tensor(dtype_, shape_);
  heap_->device().copy_now(tensor.data(), address(), tensor.byte_size());
  return tensor;
}

Tensor DeviceHeap::allocate(DType dtype, Shape shape) {
  return scalar(Variant{std::make_shared<DeviceTensor>(shared_from_this(), dtype, std::move(shape))});
}

Tensor DeviceHeap::upload(const Tensor& tensor) {
  Tensor value = allocate(tensor.dtype(), tensor.shape());
  device_->copy_now(DeviceTensor::in(value)->address(), tensor.data(), tensor.byte_size());
  return value;
}

Device::Memory DeviceHeap::take_block(size_t bytes) {
  bytes = std::bit_ceil(std::max(bytes, device_alignment));
  const auto is_free = [](const auto& block) { return block.second.use_count() == 1; };
  const std::scoped_lock lock(mutex_);
  const auto [first, last] = blocks_.equal_range(bytes);
  if (const auto found = std::find_if(first, last, is_free); found != last) return found->second;
  const auto add_block = [&] { return blocks_.emplace(bytes, device_->allocate(bytes))->second; };
  try {
    return add_block();
  } catch (const ResourceExhausted&) {
    std::erase_if(blocks_, is_free);
    return add_block();
  }
}

}  // namespace runnel
