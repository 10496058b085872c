#include "runnel/formats/session_config.h"

#include <algorithm>

#include "runnel/formats/messages.h"
#include "runnel/proto/model.pb.h"

namespace runnel {
namespace {

/// A limit of more than a century is no limit, and would overflow a clock's count of nanoseconds.
std::chrono::milliseconds timeout_from(int64_t milliseconds) {
  const std::chrono::milliseconds timeout(milliseconds);
  return milliseconds > 0 && timeout < std::chrono::years(100) ? timeout : std::chrono::milliseconds(0);
}

}  // namespace

SessionConfig parse_config_proto(std::string_view bytes) {
  proto::ConfigProto message;
  if (!parse_message(bytes, message)) throw InvalidArgument("the {} bytes are not a binary ConfigProto", bytes.size());
  return {.intra_op_threads = std::max(message.intra_op_parallelism_threads(), 0),
          .inter_op_threads = std::max(message.inter_op_parallelism_threads(), 0),
          .timeout = timeout_from(message.operation_timeout_in_ms())};
}

std::chrono::milliseconds parse_run_options_timeout(std::string_view bytes) {
  proto::RunOptions message;
  if (!parse_message(bytes, message)) throw InvalidArgument("the {} bytes are not binary RunOptions", bytes.size());
  return timeout_from(message.timeout_in_ms());
}

}  // namespace runnel
