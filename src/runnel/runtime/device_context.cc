#include "runnel/runtime/device_context.h"

#include <charconv>

#include "runnel/base/memory.h"
#include "runnel/base/module.h"

namespace runnel {
namespace {

constexpr Module cuda_module{
    .file = "librunnel_cuda.so", .entry = open_device_symbol, .requirements = "CUDA 13 and cuDNN 9"};

int gpu_index(std::string_view name) {
  constexpr std::string_view prefix = "gpu:";
  if (name == "gpu") return 0;
  if (name.starts_with(prefix)) {
    int index = 0;
    const char* end = name.data() + name.size();
    const auto [stop, problem] = std::from_chars(name.data() + prefix.size(), end, index);
    if (problem == std::errc() && stop == end && index >= 0) return index;
  }
  throw InvalidArgument("there is no device '{}'. Use 'cpu', 'gpu' or 'gpu:N'.", name);
}

}  // namespace

std::shared_ptr<Device> open_device(const std::string& name, bool allow_tf32) {
  if (name == "cpu") return nullptr;
  const DeviceOptions options{.index = gpu_index(name), .allow_tf32 = allow_tf32};
  std::shared_ptr<Device> device;
  load_module<OpenDevice>(cuda_module, "device '" + name + "'")(options, device);
  return device;
}

std::shared_ptr<DeviceContext> DeviceContext::open(const SessionOptions& options) {
  if (!(DType::float32 | DType::float16 | DType::bfloat16).contains(options.precision)) {
    throw InvalidArgument("the precision cannot be {}. Use float32, float16 or bfloat16.", options.precision);
  }
  std::shared_ptr<Device> device =
      options.custom_device ? options.custom_device : open_device(options.device, options.allow_tf32);
  return device ? std::make_shared<DeviceContext>(std::move(device), options) : nullptr;
}

std::byte* DeviceContext::reserve_arena(size_t bytes) {
  grow(arena_, &Device::allocate, bytes);
  return arena_.memory.get();
}

std::byte* DeviceContext::reserve_staging(size_t bytes, bool may_not_wait) {
  // Room for the scalars and small arrays of thousands of eager ops, between two waits.
  constexpr size_t min_shared_bytes = size_t{1} << 20;
  bytes = round_up(bytes, device_alignment);
  if (busy_staging_bytes_ > 0 && (!may_not_wait || busy_staging_bytes_ + bytes > staging_.bytes)) {
    device_->synchronize();
    busy_staging_bytes_ = 0;
  }
  grow(staging_, &Device::allocate_staging, may_not_wait ? std::max(bytes, min_shared_bytes) : bytes);
  return staging_.memory.get() + std::exchange(busy_staging_bytes_, may_not_wait ? busy_staging_bytes_ + bytes : 0);
}

void DeviceContext::grow(Buffer& buffer, Device::Memory (Device::*allocate)(size_t), size_t bytes) {
  if (bytes <= buffer.bytes) return;
  buffer = {};  // The old and the new may not both fit.
  buffer = {(*device_.*allocate)(bytes), bytes};
}

}  // namespace runnel
