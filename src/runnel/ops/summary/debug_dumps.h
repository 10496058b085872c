#pragma once

// The files that TensorFlow's debugger reads. A URL is "file://FOLDER".

#include <string>
#include <string_view>
#include <vector>

#include "runnel/graph/kernel_context.h"

namespace runnel {

/// The first debugger's dumps: a file with one event for each value of a watched tensor.
class TensorDumper {
 public:
  /// Takes the attributes of the op called `op_name`.
  TensorDumper(std::string_view op_name, const Attrs& attrs);

  void dump(const KernelContext& c, const Tensor& tensor) const;

 private:
  std::string relative_path(const KernelContext& c) const;

  std::string op_name_;
  std::vector<std::string> folders_;
  std::string device_;
  std::string node_;
  int output_ = 0;
  std::string node_io_;  // For `DebugIdentityV3`: which input or output of which node.
};

/// The second's: a trace of values, in a set of record files that the ops of a session share. Unless its
/// `circular_buffer_size` is below 1, only that many of the latest are kept, and written when the session ends.
class TraceDumper {
 public:
  /// Takes the attributes of `DebugIdentityV2`.
  explicit TraceDumper(const Attrs& attrs);

  void dump(const KernelContext& c, const Tensor& tensor) const;

 private:
  std::vector<std::string> folders_;
  std::string run_id_;
  int64_t capacity_;
  std::string trace_start_;
};

}  // namespace runnel
