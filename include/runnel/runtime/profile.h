#pragma once

#include <string>
#include <vector>

namespace runnel {

/// Where the time of one run went. See `RunOptions::profile`.
struct Profile {
  /// One piece of a plan, which may do the work of several nodes.
  struct Step {
    /// A primitive with its sizes, such as "matmul 64x256x784 +bias +relu", or else the op's name.
    std::string work;
    std::vector<std::string> nodes;
    std::string device;
    /// For each call. A product counts two for each term of its plain definition, however it is computed.
    double flops = 0;
    /// For each call: the size of its inputs and its outputs.
    double bytes = 0;
  };
  /// One call of a step. Times are in seconds, from the start of the run.
  struct Call {
    int step = 0;
    int thread = 0;
    double start = 0;
    double duration = 0;
  };

  std::vector<Step> steps;
  std::vector<Call> calls;
};

}  // namespace runnel
