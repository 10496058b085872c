#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

namespace runnel {

/// Shows how far a long job has come. On a terminal it redraws one line in place. Elsewhere it prints a plain line when
/// the job is done, and one every few seconds until then.
class ProgressBar {
 public:
  ProgressBar(std::string label, int64_t total, std::FILE* stream = stderr);
  /// Ends the line of a job that stopped early.
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  /// `done` counts from the start of the job. It is cheap enough to call after every item.
  void update(int64_t done, std::string_view note = {});

 private:
  using Clock = std::chrono::steady_clock;

  void draw(int64_t done, std::string_view note);

  std::string label_;
  int64_t total_;
  std::FILE* stream_;
  bool on_terminal_;
  bool line_is_open_ = false;
  bool finished_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point drawn_ = start_;
};

}  // namespace runnel
