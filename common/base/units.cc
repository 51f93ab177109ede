#include "base/units.h"

#include <fmt/format.h>

#include <array>

namespace penstock {

std::string format_bytes(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t power = 0;
  uint64_t unit = 1;
  for (; bytes / unit >= kKiB; unit *= kKiB) ++power;
  if (bytes % unit == 0) return fmt::format("{} {}", bytes / unit, kUnits[power]);
  return fmt::format("{:.1f} {}", static_cast<double>(bytes) / static_cast<double>(unit), kUnits[power]);
}

}  // namespace penstock
