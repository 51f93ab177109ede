#pragma once

// Quantities as people type them, in the configuration and on the command line. Letter case does not matter,
// nor does a space before the unit. An error's message says what would be understood.

#include <cstdint>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/result.h"

namespace penstock {

/// "4096", "100G", "1.5 GiB" or "100 GB". K and KiB are 1024 and KB is 1000, as for `dd`. "unlimited" is 0.
Result<uint64_t> parse_size(std::string_view text);

/// Bytes a second, from a size with or without "/s", or from "10 Gbit/s".
Result<uint64_t> parse_rate(std::string_view text);

/// "30", "0.5", "250ms", "30 s", "5min", "2h", "7d" or "1h 30min". A bare number is seconds.
Result<Duration> parse_duration(std::string_view text);

/// "unlimited" or "none".
bool means_unlimited(std::string_view text);

std::string lower_case(std::string_view text);

/// Without the white space at either end, no-break spaces included.
std::string_view trim(std::string_view text);

}  // namespace penstock
