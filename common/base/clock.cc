#include "base/clock.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

namespace penstock {
namespace {

constexpr int64_t kNsPerSecond = 1'000'000'000;

}  // namespace

int64_t wall_time_ns() { return Duration(std::chrono::system_clock::now().time_since_epoch()).count(); }

int64_t to_ns(const timespec& time) {
  constexpr int64_t kMostSeconds = std::numeric_limits<int64_t>::max() / kNsPerSecond - 1;
  return std::clamp<int64_t>(time.tv_sec, -kMostSeconds, kMostSeconds) * kNsPerSecond + time.tv_nsec;
}

timespec to_timespec(int64_t ns) {
  const int64_t rest = ns % kNsPerSecond;
  if (rest < 0) return {.tv_sec = ns / kNsPerSecond - 1, .tv_nsec = rest + kNsPerSecond};
  return {.tv_sec = ns / kNsPerSecond, .tv_nsec = rest};
}

bool is_stored_as(int64_t given_ns, int64_t stored_ns) {
  const timespec given = to_timespec(given_ns);
  const timespec stored = to_timespec(stored_ns);
  const auto is_cut_to = [&](int64_t grain_ns) {
    return stored.tv_nsec == given.tv_nsec / grain_ns * grain_ns;
  };
  return stored.tv_sec == given.tv_sec && (is_cut_to(1) || is_cut_to(100) || stored.tv_nsec == 0);
}

std::string format_time(int64_t wall_ns) {
  const time_t seconds = to_timespec(wall_ns).tv_sec;
  tm parts{};
  ::gmtime_r(&seconds, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", &parts)};
}

std::string format_duration(Duration duration) {
  const int64_t seconds = duration.count() / kNsPerSecond;
  if (seconds < 1) return fmt::format("{} ms", duration.count() / 1'000'000);
  if (seconds < 120) return fmt::format("{} s", seconds);
  if (seconds < 3600) return fmt::format("{} min {} s", seconds / 60, seconds % 60);
  if (seconds < 172'800) return fmt::format("{} h {} min", seconds / 3600, seconds % 3600 / 60);
  return fmt::format("{} d {} h", seconds / 86'400, seconds % 86'400 / 3600);
}

}  // namespace penstock
