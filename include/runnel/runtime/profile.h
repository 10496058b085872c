#pragma once

#include <chrono>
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
    /// "cpu" or "gpu".
    std::string device = "cpu";
    /// How many threads it could use: one if it is in a lane, beside steps on other threads.
    int threads = 1;
    /// For each call. A product counts two for each term of its plain definition, however it is computed.
    double flops = 0;
    /// For each call: the size of its inputs and its outputs.
    double bytes = 0;
    /// The steps whose results it read, in rising order. In a loop, it and later steps may be among them.
    std::vector<int> after;
  };
  /// One call of a step. Times are in seconds, from the start of the run.
  struct Call {
    int step = 0;
    /// The one that started it. The caller of the run is 0.
    int thread = 0;
    double start = 0;
    double duration = 0;
  };

  /// When the run started.
  std::chrono::system_clock::time_point start;
  std::vector<Step> steps;
  std::vector<Call> calls;
};

}  // namespace runnel
