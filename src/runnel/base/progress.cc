#include "runnel/base/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace runnel {
namespace {

constexpr std::chrono::milliseconds terminal_interval{100};
constexpr std::chrono::milliseconds log_interval{5000};
constexpr int bar_width = 24;

std::string bar(double fraction) {
  std::string filled(static_cast<size_t>(fraction * bar_width), '=');
  filled.resize(bar_width, ' ');
  return filled;
}

// A line that wraps cannot be redrawn, since a carriage return goes back only to the start of its last row.
std::string_view fit_to_terminal(std::string_view line, std::FILE* terminal) {
  winsize size{};
  const bool has_width = ioctl(fileno(terminal), TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return has_width ? line.substr(0, size.ws_col - 1) : line;
}

}  // namespace

ProgressBar::ProgressBar(std::string label, int64_t total, std::FILE* stream)
    : label_(std::move(label)),
      total_(std::max<int64_t>(total, 0)),
      stream_(stream),
      on_terminal_(isatty(fileno(stream)) != 0) {}

ProgressBar::~ProgressBar() {
  if (line_is_open_) std::fputc('\n', stream_);
}

void ProgressBar::update(int64_t done, std::string_view note) {
  if (finished_) return;
  finished_ = done >= total_;
  const Clock::time_point now = Clock::now();
  const bool is_due = on_terminal_ ? !line_is_open_ || now - drawn_ >= terminal_interval : now - drawn_ >= log_interval;
  if (!is_due && !finished_) return;
  drawn_ = now;
  draw(std::clamp<int64_t>(done, 0, total_), note);
}

void ProgressBar::draw(int64_t done, std::string_view note) {
  const double seconds = std::chrono::duration<double>(drawn_ - start_).count();
  const std::string status = fmt::format("{}/{}  {:.1f} s{}{}", done, total_, seconds, note.empty() ? "" : "  ", note);
  std::string text;
  if (on_terminal_) {
    const double fraction = finished_ ? 1 : static_cast<double>(done) / static_cast<double>(total_);
    const std::string line = fmt::format("{} [{}] {}", label_, bar(fraction), status);
    text = fmt::format("\r{}\x1b[K{}", fit_to_terminal(line, stream_), finished_ ? "\n" : "");
    line_is_open_ = !finished_;
  } else {
    text = fmt::format("{}  {}\n", label_, status);
  }
  std::fputs(text.c_str(), stream_);
  std::fflush(stream_);
}

}  // namespace runnel
