#include "base/quantities.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cmath>
#include <optional>

#include "base/text.h"

namespace penstock {
namespace {

/// Sizes stay exact in a double up to here, and durations cannot overflow an Instant.
constexpr double kLargestSize = 0x1p62;
constexpr double kLongestSeconds = 100 * 365 * 86400.0;

/// Removes a number from the front of `text`. It has no sign or exponent, and "_" may group its digits.
std::optional<double> take_number(std::string_view& text) {
  std::string digits(text.substr(0, text.find_first_not_of("0123456789._")));
  text = trim(text.substr(digits.size()));
  std::erase(digits, '_');
  double value = 0;
  const char* const end = digits.data() + digits.size();
  const auto parsed = std::from_chars(digits.data(), end, value);
  if (parsed.ec != std::errc() || parsed.ptr != end) return std::nullopt;
  return value;
}

std::optional<double> bytes_in(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const size_t index = std::string_view("kmgtp").find(unit.front());
  if (index == std::string_view::npos) return std::nullopt;
  const auto power = static_cast<double>(index + 1);
  unit.remove_prefix(1);
  if (unit.empty() || unit == "i" || unit == "ib") return std::pow(1024.0, power);
  if (unit == "b") return std::pow(1000.0, power);
  if (unit == "bit") return std::pow(1000.0, power) / 8;
  return std::nullopt;
}

std::optional<double> seconds_in(std::string_view unit) {
  if (unit == "ms" || unit == "msec") return 1e-3;
  if (unit.size() > 2 && unit.ends_with('s')) unit.remove_suffix(1);
  if (unit == "millisecond") return 1e-3;
  if (unit == "s" || unit == "sec" || unit == "second") return 1;
  if (unit == "m" || unit == "min" || unit == "minute") return 60;
  if (unit == "h" || unit == "hr" || unit == "hour") return 3600;
  if (unit == "d" || unit == "day") return 86400;
  return std::nullopt;
}

std::optional<uint64_t> read_bytes(std::string_view text) {
  if (means_unlimited(text)) return 0;
  const std::optional<double> number = take_number(text);
  const std::optional<double> unit = bytes_in(text);
  if (!number || !unit || *number * *unit > kLargestSize) return std::nullopt;
  // A fraction of a byte is a mistake, and must not become 0, which means no limit.
  if (*unit == 1 ? *number != std::floor(*number) : *number > 0 && *number * *unit < 1) return std::nullopt;
  return static_cast<uint64_t>(std::round(*number * *unit));
}

}  // namespace

bool means_unlimited(std::string_view text) {
  const std::string lower = lower_case(text);
  return lower == "unlimited" || lower == "none";
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string_view trim(std::string_view text) {
  constexpr std::array<std::string_view, 6> kSpaces = {" ", "\t", "\r", "\n", "\u00a0", "\u202f"};
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : kSpaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

Result<uint64_t> parse_size(std::string_view text) {
  const std::string lower = lower_case(trim(text));
  if (const std::optional<uint64_t> bytes = read_bytes(lower); bytes && !lower.ends_with("bit"))
    return *bytes;
  return fail(EINVAL, R"("{}" is not a size. Write it like "512MiB", "1.5T" or "100 GB".)", printable(text));
}

Result<uint64_t> parse_rate(std::string_view text) {
  std::string_view amount = trim(text);
  if (amount.ends_with("/s") || amount.ends_with("/S")) amount = trim(amount.substr(0, amount.size() - 2));
  if (amount.ends_with("Mb") || amount.ends_with("Gb")) {
    return fail(EINVAL, R"("{0}" could mean bits or bytes. Write "{1}it/s" or "{2}B/s".)", printable(text),
                printable(amount), printable(amount.substr(0, amount.size() - 1)));
  }
  if (const std::optional<uint64_t> bytes = read_bytes(lower_case(amount))) return *bytes;
  return fail(EINVAL, R"("{}" is not a rate. Write it like "200MiB/s" or "10 Gbit/s".)", printable(text));
}

Result<Duration> parse_duration(std::string_view text) {
  const std::string lower = lower_case(trim(text));
  std::string_view rest = lower;
  double seconds = 0;
  for (bool first = true; first || !rest.empty(); first = false) {
    const std::optional<double> number = take_number(rest);
    const std::string_view name = rest.substr(0, rest.find_first_not_of("abcdefghijklmnopqrstuvwxyz"));
    const std::optional<double> unit = first && rest.empty() ? 1 : seconds_in(name);
    if (!number || !unit) {
      return fail(EINVAL, R"("{}" is not a duration. Write it like "250ms", "30s", "5min" or "7d".)",
                  printable(text));
    }
    seconds += *number * *unit;
    rest = trim(rest.substr(name.size()));
  }
  return std::chrono::round<Duration>(std::chrono::duration<double>(std::min(seconds, kLongestSeconds)));
}

}  // namespace penstock
