#pragma once

// The devices that programs on the C API see: the CPU and, if the environment asks for one, a GPU.

#include "runnel/c_api/handles.h"
#include "runnel/runtime/session.h"

namespace runnel {

struct SessionConfig;

inline constexpr const char* cpu_device_name = "/job:localhost/replica:0/task:0/device:CPU:0";
/// Whichever card it is, as for TensorFlow when it is shown only one.
inline constexpr const char* gpu_device_name = "/job:localhost/replica:0/task:0/device:GPU:0";

/// For a session or an eager context. Any GPU is opened, and given as the `custom_device`.
SessionOptions options_from_environment(const SessionConfig& config);

/// `gpu` may be null.
TF_DeviceList* new_device_list(const Device* gpu);

/// Throws `InvalidArgument` unless `name` is empty, or names the CPU or this `gpu`.
void check_device_name(const std::string& name, const Device* gpu);

}  // namespace runnel
