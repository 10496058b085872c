#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace runnel {

/// A device's name in parts, any of which may be left open: "/job:worker/replica:0/task:1/device:GPU:2".
struct DeviceSpec {
  std::optional<std::string> job;
  std::optional<int> replica;
  std::optional<int> task;
  /// Such as "CPU" or "GPU".
  std::optional<std::string> type;
  /// It is written only with a type.
  std::optional<int> index;

  /// Also takes "/gpu:0", and "*" for an open number. Throws `InvalidArgument` for what is not a device's name.
  static DeviceSpec parse(std::string_view name);

  /// This, with each part that `inner` gives in place of its own.
  DeviceSpec merged_with(const DeviceSpec& inner) const;

  friend bool operator==(const DeviceSpec&, const DeviceSpec&) = default;
};

/// The name, as a `DeviceScope` takes it.
std::string to_string(const DeviceSpec& device);

/// Whether `name` is a device's name whose type is CPU.
bool names_cpu(std::string_view name);

}  // namespace runnel
