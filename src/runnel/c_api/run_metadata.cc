#include "runnel/c_api/run_metadata.h"

#include "runnel/base/error.h"
#include "runnel/base/text.h"
#include "runnel/c_api/devices.h"
#include "runnel/formats/session_config.h"

namespace runnel {
namespace {

/// "nodes = work(inputs)", the form that TensorFlow's timeline tools take apart.
std::string label_of(const Profile& profile, const Profile::Step& step) {
  const auto name_of = [&](int earlier) { return profile.steps[earlier].nodes[0]; };
  const std::string inputs = step.after.empty() ? "" : comma_list(step.after, name_of);
  return fmt::format("{} = {}({})", comma_list(step.nodes), step.work, inputs);
}

std::chrono::nanoseconds nanoseconds_in(double seconds) {
  return std::chrono::round<std::chrono::nanoseconds>(std::chrono::duration<double>(seconds));
}

}  // namespace

std::string run_metadata_of(const Profile& profile) {
  std::vector<std::string> labels;
  labels.reserve(profile.steps.size());
  for (const Profile::Step& step : profile.steps) labels.push_back(label_of(profile, step));
  std::map<std::string, std::vector<NodeStats>> devices;
  for (const Profile::Call& call : profile.calls) {
    const Profile::Step& step = profile.steps[call.step];
    devices[step.device == "cpu" ? cpu_device_name : gpu_device_name].push_back(
        {.name = step.nodes[0],
         .label = labels[call.step],
         .thread = call.thread,
         .start = profile.start.time_since_epoch() + nanoseconds_in(call.start),
         .duration = nanoseconds_in(call.duration)});
  }
  return serialize_run_metadata(devices);
}

}  // namespace runnel
