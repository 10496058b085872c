#pragma once

// Comparisons of a device with the CPU.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runnel/self_test/primitive_cases.h"

namespace runnel {

struct DeviceCheck {
  std::string group;
  std::string name;
  /// Returns false if the device leaves the work to the CPU, and throws if it gets that wrong.
  std::function<bool(const std::shared_ptr<Device>&)> run;
};

/// One for each case of each primitive.
std::vector<DeviceCheck> primitive_checks();
/// For a device that may use TF32, which is exact on these cases.
std::vector<DeviceCheck> tf32_checks();
/// Small models, trained in a session and eagerly.
std::vector<DeviceCheck> program_checks();

/// Throws `Internal` unless `step`, which is the device's for the case, gives what the CPU does.
void compare_with_cpu(const PrimitiveCase& sample, const Step& step, Device& device);

}  // namespace runnel
