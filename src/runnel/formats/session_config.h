#pragma once

#include <chrono>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace runnel {

/// What Runnel uses of a `ConfigProto`. Zero is the default for each.
struct SessionConfig {
  int intra_op_threads = 0;
  int inter_op_threads = 0;
  std::chrono::milliseconds timeout{0};
  /// Its `device_count` allows none.
  bool refuses_gpu = false;
};

/// What it uses of a `RunOptions`.
struct RunConfig {
  std::chrono::milliseconds timeout{0};
  bool traces = false;
};

/// These read binary messages, and throw `InvalidArgument` for anything else.
SessionConfig parse_config_proto(std::string_view bytes);
RunConfig parse_run_options(std::string_view bytes);

/// One call in the `step_stats` of a `RunMetadata`.
struct NodeStats {
  std::string name;
  std::string label;
  int thread = 0;
  std::chrono::nanoseconds start;  // Since 1970.
  std::chrono::nanoseconds duration;
};

/// A binary `RunMetadata`, from the calls of each device.
std::string serialize_run_metadata(const std::map<std::string, std::vector<NodeStats>>& devices);

}  // namespace runnel
