#include "runnel/learn/training_display.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "runnel/base/log.h"

namespace runnel::learn {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds line_period{5};

bool is_terminal() { return isatty(STDERR_FILENO) != 0; }

std::string note_of(const EpochProgress& progress) {
  if (!progress.seconds_left) return to_string(progress.scores);
  constexpr double minute = 60;
  const double seconds = std::ceil(*progress.seconds_left);
  const std::string left =
      seconds < 2 * minute ? fmt::format("{:.0f} s", seconds) : fmt::format("{:.0f} min", seconds / minute);
  return fmt::format("{} left  {}", left, progress.scores);
}

}  // namespace

double TrainingDisplay::update_period() { return is_terminal() ? 0.1 : 1; }

void TrainingDisplay::print(std::string_view lines) {
  has_callback_ = log_text(LogLevel::info, lines);
  if (has_callback_) return;
  // The bar's next update draws it again, below.
  if (bar_) std::fputs("\r\x1b[K", stderr);
  std::fwrite(lines.data(), 1, lines.size(), stderr);
}

void TrainingDisplay::begin_epoch(const EpochProgress& progress) {
  epoch_start_ = printed_ = Clock::now();
  bar_.reset();
  bar_total_ = progress.steps.value_or(0);
  if (bar_total_ > 0 && is_terminal() && !has_callback_) bar_.emplace(progress.label, bar_total_);
}

void TrainingDisplay::update(const EpochProgress& progress) {
  if (bar_) {
    // A bar that is full takes no more updates, and the hooks' scores are yet to come.
    bar_->update(std::min(progress.steps_done, bar_total_ - 1), note_of(progress));
  } else if (Clock::now() - printed_ >= line_period) {
    print_line(progress);
  }
}

void TrainingDisplay::end_epoch(const EpochProgress& progress) {
  if (bar_ && progress.steps_done == bar_total_) {
    bar_->update(bar_total_, note_of(progress));
  } else {
    bar_.reset();
    print_line(progress);
  }
  bar_.reset();
}

void TrainingDisplay::print_line(const EpochProgress& progress) {
  printed_ = Clock::now();
  print(fmt::format("{}  {}/{}  {:.1f} s  {}\n", progress.label, progress.steps_done,
                    progress.steps ? std::to_string(*progress.steps) : "?",
                    std::chrono::duration<double>(printed_ - epoch_start_).count(), note_of(progress)));
}

}  // namespace runnel::learn
