#pragma once

// How the two programs of interfaces.py are called, and how they answer.
// usage: PROGRAM GROUP SIZE FOLDER CONFIG
// CONFIG is a ConfigProto, in hexadecimal, for the C API.
// Each row of the group is a line of JSON. Its answer is a number that every side must agree on, or 0.

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <numeric>
#include <span>
#include <vector>

#include "measuring.h"

namespace bench {

/// The elements of each tensor in the graphs and the long chain.
inline constexpr int64_t chain_width = 4;
/// How many sizes the row of changing shapes takes turns between.
inline constexpr int changing_sizes = 1000;

/// The length of the chain whose gradient is run. TensorFlow takes many seconds to run that of the chain that is timed.
inline constexpr int64_t checked_gradient_nodes = 5000;

struct Job {
  int64_t size;
  std::string folder;
  std::string config;
};

/// It notes the peak of memory when it is made, which may be before the row's answer is worked out.
struct Cost {
  Cost(double seconds) : seconds(seconds) {}  // NOLINT(google-explicit-constructor)

  double seconds;
  double peak_mb = peak_memory_mb();
};

inline void print_row(const std::string& name, Cost cost, double answer = 0) {
  std::printf(R"({"name": "%s", "seconds": %.9g, "answer": %.9g, "peak_mb": %.0f})"
              "\n",
              name.c_str(), cost.seconds, answer, cost.peak_mb);
  std::fflush(stdout);
}

template <class Body>
double seconds_of(const Body& body) {
  const double begin = now();
  body();
  return now() - begin;
}

/// The median over batches of calls, each batch long enough to hide the clock's own cost.
template <class Call>
double seconds_per_call(const Call& call) {
  constexpr double batch_seconds = 0.005;
  int64_t count = 1;
  const auto batch = [&] {
    for (int64_t i = 0; i < count; ++i) call();
  };
  batch();
  while (seconds_of(batch) < batch_seconds) count *= 2;
  std::array<double, 7> times{};
  for (double& time : times) time = seconds_of(batch) / static_cast<double>(count);
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// Numbers from 0 to 1. Two tensors differ, by their `seed`, in the first of them.
inline void fill_pattern(std::span<float> values, int64_t seed = 0) {
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 16) / 16;
  values[0] = static_cast<float>(seed) / (1 << 20);
}

inline double sum_of(std::span<const float> values) { return std::accumulate(values.begin(), values.end(), 0.0); }

inline int run_group(std::span<char*> arguments, const std::map<std::string, void (*)(const Job&)>& groups) {
  if (arguments.size() != 5 || !groups.contains(arguments[1])) fail("usage: PROGRAM GROUP SIZE FOLDER CONFIG");
  groups.at(arguments[1])({std::stoll(arguments[2]), arguments[3], from_hex(arguments[4])});
  std::_Exit(0);
}

}  // namespace bench
