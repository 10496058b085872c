#pragma once

#include <chrono>
#include <string_view>

namespace runnel {

/// What Runnel uses of a `ConfigProto`. Zero is the default for each.
struct SessionConfig {
  int intra_op_threads = 0;
  int inter_op_threads = 0;
  std::chrono::milliseconds timeout{0};
};

/// These read binary messages, and throw `InvalidArgument` for anything else.
SessionConfig parse_config_proto(std::string_view bytes);
std::chrono::milliseconds parse_run_options_timeout(std::string_view bytes);

}  // namespace runnel
