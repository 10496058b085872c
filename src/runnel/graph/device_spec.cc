#include "runnel/graph/device_spec.h"

#include <charconv>
#include <utility>

#include "runnel/base/error.h"

namespace runnel {
namespace {

/// What is before and after the first `separator`.
std::pair<std::string_view, std::string_view> cut(std::string_view text, char separator) {
  const size_t at = text.find(separator);
  return {text.substr(0, at), at == std::string_view::npos ? "" : text.substr(at + 1)};
}

std::optional<int> number_in(std::string_view text) {
  if (text == "*") return std::nullopt;
  int number = 0;
  const char* const end = text.data() + text.size();
  const std::from_chars_result read = std::from_chars(text.data(), end, number);
  if (read.ec != std::errc() || read.ptr != end || number < 0) throw InvalidArgument("'{}' is not a number", text);
  return number;
}

void read_device(std::string_view text, DeviceSpec& spec) {
  if (spec.type) throw InvalidArgument("it names two devices");
  const auto [type, index] = cut(text, ':');
  if (type.empty()) throw InvalidArgument("the device has no type");
  spec.type = type == "cpu" ? "CPU" : type == "gpu" ? "GPU" : type;
  if (!index.empty()) spec.index = number_in(index);
}

void read_part(std::string_view part, DeviceSpec& spec) {
  const auto [key, value] = cut(part, ':');
  if (key == "job" && !value.empty()) {
    spec.job = value;
  } else if (key == "replica") {
    spec.replica = number_in(value);
  } else if (key == "task") {
    spec.task = number_in(value);
  } else if (key == "device") {
    read_device(value, spec);
  } else if (key == "cpu" || key == "gpu" || key == "CPU" || key == "GPU") {
    read_device(part, spec);
  } else if (!part.empty()) {
    throw InvalidArgument("'{}' is not a job, replica, task or device", part);
  }
}

}  // namespace

DeviceSpec DeviceSpec::parse(std::string_view name) {
  DeviceSpec spec;
  try {
    for (std::string_view rest = name; !rest.empty(); rest = cut(rest, '/').second)
      read_part(cut(rest, '/').first, spec);
  } catch (const Error&) {
    rethrow_with_context(fmt::format("device name '{}'", name));
  }
  return spec;
}

DeviceSpec DeviceSpec::merged_with(const DeviceSpec& inner) const {
  const auto pick = [&](auto part) { return inner.*part ? inner.*part : this->*part; };
  return {pick(&DeviceSpec::job), pick(&DeviceSpec::replica), pick(&DeviceSpec::task), pick(&DeviceSpec::type),
          pick(&DeviceSpec::index)};
}

std::string to_string(const DeviceSpec& device) {
  std::string name;
  if (device.job) name += "/job:" + *device.job;
  if (device.replica) name += fmt::format("/replica:{}", *device.replica);
  if (device.task) name += fmt::format("/task:{}", *device.task);
  if (device.type)
    name += fmt::format("/device:{}:{}", *device.type, device.index ? std::to_string(*device.index) : "*");
  return name;
}

bool names_cpu(std::string_view name) {
  try {
    return DeviceSpec::parse(name).type == "CPU";
  } catch (const Error&) {
    return false;
  }
}

}  // namespace runnel
