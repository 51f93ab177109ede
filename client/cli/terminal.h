#pragma once

// Output for people. For the main thread only.

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "penstock/client.h"

namespace penstock::cli {

/// Writes to standard output. Throws client::Error if that fails, so that lost output is never a success.
void print(std::string_view text);
void flush_output();

/// Writes "penstock: MESSAGE" to standard error, in place of any progress bar.
void complain(std::string_view message);

/// Whether `fd` is a terminal that can move its cursor.
bool is_terminal(int fd);
/// Also honours NO_COLOR.
bool wants_color(int fd);

struct Size {
  size_t columns = 80;
  size_t rows = 24;
};
Size size_of_terminal(int fd);

/// Cuts UTF-8 text that has no control characters to a width, between words where it can, and returns the
/// first line. `text` keeps the rest.
std::string_view take_line(std::string_view& text, size_t columns);

/// One line on standard error that shows how a command advances, if that is a terminal. Obstacles are
/// reported once each as they appear, terminal or not.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { erase(); }

  /// `note` is printable, and takes the place of the bar itself.
  void update(const client::Progress& progress, std::string_view note = {});
  static void erase();

 private:
  uint64_t measure_rate(uint64_t done_bytes);

  const bool enabled_;
  const Instant began_;
  uint64_t total_bytes_ = 0;
  std::deque<std::pair<Instant, uint64_t>> samples_;
  std::vector<std::string> told_;
};

}  // namespace penstock::cli
