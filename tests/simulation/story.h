#pragma once

#include <fmt/format.h>

#include <chrono>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "base/clock.h"

namespace penstock::simulation {

/// A broken promise. It ends the run.
template <class... Args>
[[noreturn]] void violation(fmt::format_string<Args...> format, Args&&... args) {
  throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

/// The simulated clock, and what has happened by it. Two runs of one seed have the same lines.
class Story {
 public:
  /// With `echo` each line is printed at once, among those that the daemons log.
  explicit Story(bool echo) : echo_(echo) {}

  Instant now() const { return now_; }
  void advance_to(Instant time) { now_ = time; }

  template <class... Args>
  void note(fmt::format_string<Args...> format, Args&&... args) {
    add(fmt::format(format, std::forward<Args>(args)...));
  }
  const std::vector<std::string>& lines() const { return lines_; }

  /// Records that something has really happened which the default seeds must not miss.
  void meet(std::string event) { met_.insert(std::move(event)); }
  const std::set<std::string>& met() const { return met_; }

 private:
  static constexpr Instant kStart{std::chrono::hours(1)};

  void add(const std::string& text);

  const bool echo_;
  Instant now_ = kStart;
  std::vector<std::string> lines_;
  std::set<std::string> met_;
};

}  // namespace penstock::simulation
