#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>
#include <string>

namespace penstock {

using Duration = std::chrono::nanoseconds;
using Instant = std::chrono::steady_clock::time_point;

/// Monotonic time. What the simulation runs asks its Runtime instead of this function and the next.
inline Instant steady_time() { return std::chrono::steady_clock::now(); }

/// Calendar time in nanoseconds since 1970, for file times and receipts. Deadlines never use it.
int64_t wall_time_ns();

/// Saturates outside the years 1678 to 2262.
int64_t to_ns(const timespec& time);
timespec to_timespec(int64_t ns);

/// Whether a file system that was given the time `given_ns` may show `stored_ns`. Lustre keeps whole seconds,
/// and SMB tenths of a microsecond.
bool is_stored_as(int64_t given_ns, int64_t stored_ns);

/// For example "2031-04-05T06:07:08Z".
std::string format_time(int64_t wall_ns);

/// For example "250 ms", "42 s", "3 min 5 s", "2 h 10 min" or "30 d 0 h".
std::string format_duration(Duration duration);

}  // namespace penstock
