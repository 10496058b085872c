#include "runnel/formats/session_config.h"

#include <algorithm>

#include "runnel/base/time_limit.h"
#include "runnel/formats/messages.h"
#include "runnel/proto/model.pb.h"

namespace runnel {
namespace {

std::chrono::milliseconds timeout_from(int64_t milliseconds) {
  const std::chrono::milliseconds timeout(milliseconds);
  return is_time_limit(timeout) ? timeout : std::chrono::milliseconds(0);
}

void stats_to_proto(const NodeStats& call, proto::RunMetadata::NodeExecStats& message) {
  constexpr std::chrono::microseconds micro(1);
  message.set_node_name(call.name);
  message.set_timeline_label(call.label);
  message.set_thread_id(call.thread);
  message.set_all_start_micros(call.start / micro);
  message.set_op_end_rel_micros(call.duration / micro);
  message.set_all_end_rel_micros(call.duration / micro);
  message.set_all_start_nanos(call.start.count());
  message.set_op_end_rel_nanos(call.duration.count());
  message.set_all_end_rel_nanos(call.duration.count());
}

}  // namespace

SessionConfig parse_config_proto(std::string_view bytes) {
  proto::ConfigProto message;
  if (!parse_message(bytes, message)) throw InvalidArgument("the {} bytes are not a binary ConfigProto", bytes.size());
  const auto gpus = message.device_count().find("GPU");
  return {.intra_op_threads = std::max(message.intra_op_parallelism_threads(), 0),
          .inter_op_threads = std::max(message.inter_op_parallelism_threads(), 0),
          .timeout = timeout_from(message.operation_timeout_in_ms()),
          .refuses_gpu = gpus != message.device_count().end() && gpus->second == 0};
}

RunConfig parse_run_options(std::string_view bytes) {
  proto::RunOptions message;
  if (!parse_message(bytes, message)) throw InvalidArgument("the {} bytes are not binary RunOptions", bytes.size());
  return {.timeout = timeout_from(message.timeout_in_ms()), .traces = message.trace_level() > 0};
}

std::string serialize_run_metadata(const std::map<std::string, std::vector<NodeStats>>& devices) {
  proto::RunMetadata message;
  proto::RunMetadata::StepStats& step_stats = *message.mutable_step_stats();
  for (const auto& [name, calls] : devices) {
    proto::RunMetadata::DeviceStepStats& device = *step_stats.add_dev_stats();
    device.set_device(name);
    for (const NodeStats& call : calls) stats_to_proto(call, *device.add_node_stats());
  }
  return serialize_message(message);
}

}  // namespace runnel
