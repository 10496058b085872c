#include "runnel/runtime/device_context.h"

#include <dlfcn.h>

#include <charconv>

#include "runnel/base/file.h"

namespace runnel {
namespace {

constexpr std::string_view cuda_module = "librunnel_cuda.so";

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

/// Modules lie beside the library that they were built with.
std::string module_path(std::string_view name) {
  Dl_info library{};
  const std::string_view path = dladdr(cuda_module.data(), &library) != 0 ? library.dli_fname : "";
  return join_path(path.substr(0, path.rfind('/') + 1), name);
}

}  // namespace

std::shared_ptr<Device> open_device(const std::string& name, bool allow_tf32) {
  if (name == "cpu") return nullptr;
  const DeviceOptions options{.index = gpu_index(name), .allow_tf32 = allow_tf32};
  const std::string path = module_path(cuda_module);
  if (!file_exists(path)) {
    throw Unavailable("device '{}' needs {}, which is missing. Build Runnel with CUDA 13 and cuDNN 9 installed.", name,
                      path);
  }
  // It is never closed: memory that it allocated may outlive the session.
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!module) {
    throw Unavailable("device '{}' needs the libraries of CUDA 13 and cuDNN 9 on the library path: {}", name,
                      dlerror());  // NOLINT(concurrency-mt-unsafe): glibc keeps the text for each thread.
  }
  auto* open = reinterpret_cast<OpenDevice*>(dlsym(module, open_device_symbol));
  if (!open) throw Unavailable("{} is from another version of Runnel. Build the two together.", path);
  std::shared_ptr<Device> device;
  open(options, device);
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
