#pragma once

// What the daemon and its clients must say alike.

#include <fmt/format.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/clock.h"

namespace penstock::protocol {

/// The names of the file states, indexed by their numbers on the control socket.
constexpr std::array<std::string_view, 7> kStateNames = {"writing", "queued", "sending", "delivered",
                                                         "blocked", "held",   "lost"};

/// "1 file", "2 files".
inline std::string count_of(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// For times of which 0 means none.
inline int64_t earlier_of(int64_t one_ns, int64_t other_ns) {
  return one_ns == 0 || (other_ns != 0 && other_ns < one_ns) ? other_ns : one_ns;
}

inline std::string power_cut_notice(int64_t missing_since_ns) {
  return fmt::format(
      "after a power cut, or because the ledger was damaged or restored from a copy, files closed since {} "
      "may be missing. Write them again, then have an administrator run `penstock acknowledge`.",
      format_time(missing_since_ns));
}

}  // namespace penstock::protocol
