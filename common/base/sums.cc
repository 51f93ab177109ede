#include "base/sums.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/quantities.h"
#include "base/text.h"

namespace penstock {
namespace {

/// Indexed by SumKind.
constexpr std::array<size_t, kSumNames.size()> kSumBytes = {4, 4, 16, 32, 16};

}  // namespace

Result<SumKind> parse_sum_kind(std::string_view text) {
  std::string name = lower_case(text);
  std::erase(name, '-');
  const auto* const found = std::ranges::find(kSumNames, name);
  if (found != kSumNames.end()) return static_cast<SumKind>(found - kSumNames.begin());
  return fail(EINVAL, "there is no checksum \"{}\". Choose from {}.", printable(text),
              fmt::join(kSumNames, ", "));
}

std::vector<SumKind> SumKinds::list() const {
  std::vector<SumKind> kinds;
  for (size_t index = 0; index < kSumNames.size(); ++index) {
    if ((bits >> index & 1U) != 0) kinds.push_back(static_cast<SumKind>(index));
  }
  return kinds;
}

std::optional<Sums> Sums::decode(std::string_view encoded) {
  Sums sums;
  while (!encoded.empty()) {
    const auto index = static_cast<uint8_t>(encoded.front());
    if (index >= kSumBytes.size() || encoded.size() <= kSumBytes.at(index)) return std::nullopt;
    sums.set(static_cast<SumKind>(index), std::string(encoded.substr(1, kSumBytes.at(index))));
    encoded.remove_prefix(1 + kSumBytes.at(index));
  }
  return sums;
}

std::string Sums::encode() const {
  std::string encoded;
  for (const auto& [kind, value] : values_) encoded += static_cast<char>(kind) + value;
  return encoded;
}

SumKinds Sums::kinds() const {
  SumKinds kinds;
  for (const auto& [kind, value] : values_) kinds.add(kind);
  return kinds;
}

std::map<std::string, std::string> Sums::named() const {
  std::map<std::string, std::string> named;
  for (const auto& [kind, value] : values_) named.emplace(to_string(kind), to_hex(value));
  return named;
}

bool Sums::merge(const Sums& others) {
  bool agree = true;
  for (const auto& [kind, value] : others.values_)
    agree &= values_.emplace(kind, value).first->second == value;
  return agree;
}

}  // namespace penstock
