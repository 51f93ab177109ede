#pragma once

#include <cstdint>
#include <string>

namespace penstock {

constexpr uint64_t kKiB = 1024;
constexpr uint64_t kMiB = 1024 * kKiB;
constexpr uint64_t kGiB = 1024 * kMiB;
constexpr uint64_t kHugePageBytes = 2 * kMiB;
constexpr uint64_t kTiB = 1024 * kGiB;

/// The largest file that a mount takes and a receiver accepts.
constexpr uint64_t kMaxFileBytes = 256 * kTiB;

constexpr uint64_t round_down(uint64_t value, uint64_t unit) { return value - value % unit; }
constexpr uint64_t round_up(uint64_t value, uint64_t unit) { return round_down(value + unit - 1, unit); }

/// For example "512 B", "8 MiB" or "1.5 GiB".
std::string format_bytes(uint64_t bytes);

/// Whether a range ends within `limit`, even if the sum would overflow.
constexpr bool fits_within(uint64_t offset, uint64_t length, uint64_t limit) {
  return offset <= limit && length <= limit - offset;
}

}  // namespace penstock
