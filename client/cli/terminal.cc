#include "cli/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "base/result.h"
#include "base/units.h"
#include "common/control/words.h"

namespace penstock::cli {
namespace {

using namespace std::chrono_literals;

/// A command that ends sooner shows no bar, and an obstacle that goes sooner is not worth a line.
constexpr Duration kBarDelay = 300ms;
constexpr Duration kObstacleDelay = 3s;
constexpr size_t kMostObstaclesTold = 8;
constexpr Duration kRateWindow = 5s;

bool bar_is_shown = false;

[[noreturn]] void throw_output_error() {
  const int code = errno;
  throw client::Error(code, "cannot write the output: " + errno_text(code));
}

void print_error(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

std::string_view variable(const char* name) {
  const char* const value = ::secure_getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size()) throw_output_error();
}

void flush_output() {
  if (std::fflush(stdout) != 0) throw_output_error();
}

void complain(std::string_view message) {
  ProgressBar::erase();
  print_error(fmt::format("penstock: {}\n", message));
}

bool is_terminal(int fd) { return ::isatty(fd) == 1 && variable("TERM") != "dumb"; }

bool wants_color(int fd) { return is_terminal(fd) && variable("NO_COLOR").empty(); }

Size size_of_terminal(int fd) {
  winsize size{};
  if (::ioctl(fd, TIOCGWINSZ, &size) != 0 || size.ws_col == 0 || size.ws_row == 0) return {};
  return {size.ws_col, size.ws_row};
}

std::string_view take_line(std::string_view& text, size_t columns) {
  size_t end = 0;
  for (size_t width = 0; end < text.size(); ++end) {
    const auto byte = static_cast<unsigned char>(text[end]);
    // The wide characters all begin with a byte from 0xE3 up; the few narrow ones there only break early.
    width += (byte & 0xC0) == 0x80 ? 0 : byte >= 0xE3 ? 2 : 1;
    if (width > columns && end > 0 && (byte & 0xC0) != 0x80) break;
  }
  if (end < text.size()) {
    const size_t space = text.rfind(' ', end);
    if (space != std::string_view::npos && space > end / 2) end = space;
  }
  const std::string_view line = text.substr(0, end);
  text.remove_prefix(std::min(text.find_first_not_of(' ', end), text.size()));
  return line;
}

ProgressBar::ProgressBar() : enabled_(is_terminal(STDERR_FILENO)), began_(steady_time()) {}

void ProgressBar::erase() {
  if (std::exchange(bar_is_shown, false)) print_error("\r\x1b[K");
}

uint64_t ProgressBar::measure_rate(uint64_t done_bytes) {
  const Instant now = steady_time();
  samples_.emplace_back(now, done_bytes);
  while (now - samples_.front().first > kRateWindow) samples_.pop_front();
  const auto [then, done_then] = samples_.front();
  if (now == then || done_bytes <= done_then) return 0;
  return static_cast<uint64_t>(static_cast<double>(done_bytes - done_then) /
                               std::chrono::duration<double>(now - then).count());
}

void ProgressBar::update(const client::Progress& progress, std::string_view note) {
  total_bytes_ = std::max(total_bytes_, progress.done_bytes + progress.remaining_bytes);
  const uint64_t done_bytes = total_bytes_ - progress.remaining_bytes;
  const uint64_t rate = measure_rate(done_bytes);
  const Duration elapsed = steady_time() - began_;
  for (const std::string& obstacle : progress.obstacles) {
    if (elapsed < kObstacleDelay || told_.size() == kMostObstaclesTold) break;
    if (std::ranges::find(told_, obstacle) != told_.end()) continue;
    told_.push_back(obstacle);
    complain("waiting: " + obstacle);
  }
  if (!enabled_ || elapsed < kBarDelay) return;

  const double part =
      total_bytes_ == 0 ? 0 : static_cast<double>(done_bytes) / static_cast<double>(total_bytes_);
  std::string line = fmt::format("{:3}%  {} ({}) to go  {}/s", static_cast<int>(part * 100),
                                 protocol::count_of(progress.remaining_files, "file"),
                                 format_bytes(progress.remaining_bytes), format_bytes(rate));
  constexpr uint64_t kLongestEstimateSeconds = 1000 * 3600;
  if (rate > 0 && progress.remaining_bytes / rate < kLongestEstimateSeconds) {
    line +=
        fmt::format("  {} left", format_duration(std::chrono::seconds(progress.remaining_bytes / rate + 1)));
  }
  const size_t columns = size_of_terminal(STDERR_FILENO).columns - 1;
  constexpr size_t kTextColumns = 64;
  if (!note.empty()) {
    line += fmt::format("  {}", note);
  } else if (columns >= kTextColumns + 8) {
    const size_t width = std::min<size_t>(columns - kTextColumns, 40) - 3;
    const auto filled = static_cast<size_t>(part * static_cast<double>(width));
    line = fmt::format("[{}{}] {}", std::string(filled, '#'), std::string(width - filled, '.'), line);
  }
  std::string_view rest = line;
  print_error(fmt::format("\r{}\x1b[K", take_line(rest, columns)));
  bar_is_shown = true;
}

}  // namespace penstock::cli
