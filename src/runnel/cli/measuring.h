#pragma once

// What `bench` and `profile` share.

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/base/function_ref.h"
#include "runnel/cli/commands.h"

namespace runnel::cli {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start);
std::string duration_text(double seconds);
void print_row(std::string_view label, std::string_view value);

/// Reads the inputs that have files and makes up the others. It prints the signature, and each input's shape.
std::vector<ModelInput> sample_inputs(const ModelSignature& signature, const BenchArguments& arguments);

/// Calls at least five times, and goes on for `seconds`. Gives how long each call took, in order of that.
std::vector<double> time_calls(FunctionRef<void()> call, double seconds);

}  // namespace runnel::cli
