#include "runnel/runtime/device_context.h"

#include <charconv>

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

std::unique_ptr<DeviceContext> DeviceContext::open(const SessionOptions& options) {
  std::shared_ptr<Device> device =
      options.custom_device ? options.custom_device : open_device(options.device, options.allow_tf32);
  return device ? std::make_unique<DeviceContext>(std::move(device)) : nullptr;
}

std::byte* DeviceContext::reserve(Buffer& buffer, Device::Memory (Device::*allocate)(size_t), size_t bytes) {
  if (bytes > buffer.bytes) {
    buffer = {};  // The old and the new may not both fit.
    buffer = {(*device_.*allocate)(bytes), bytes};
  }
  return buffer.memory.get();
}

}  // namespace runnel
