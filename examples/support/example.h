#pragma once

// What the examples share: their command lines, and the form in which they print a loss.

#include <functional>
#include <string>
#include <variant>
#include <vector>

namespace example {

/// An option of the command line. What its variable holds beforehand is the default.
struct Flag {
  std::string name;
  /// An `int` must be at least 1. A `bool` takes no value.
  std::variant<int*, double*, bool*, std::string*, std::vector<std::string>*> variable;
  std::string help;
};

inline Flag device_flag(std::string& device) { return {"--device", &device, "Where to train: cpu, gpu or gpu:N"}; }

/// Sets the flags' variables and then calls `body`. It prints any error, and gives the program's exit status.
int run(int argc, char** argv, const std::string& purpose, const std::vector<Flag>& flags,
        const std::function<void()>& body);

/// Prints "step 50: loss 0.1234" and then `more`, for the first step, the last, and every fiftieth.
void print_loss(int step, int steps, float loss, const std::string& more = "");

}  // namespace example
