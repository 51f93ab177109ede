#pragma once

// The standard checksums of a whole file, for catalogues. Penstock itself goes by the Digest.

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace penstock {

/// These numbers are on the wire and in the ledger: add to them, never renumber.
enum class SumKind : uint8_t { adler32 = 0, crc32c = 1, md5 = 2, sha256 = 3, xxh128 = 4 };

/// Indexed by SumKind.
constexpr std::array<std::string_view, 5> kSumNames = {"adler32", "crc32c", "md5", "sha256", "xxh128"};

inline std::string_view to_string(SumKind kind) { return kSumNames.at(static_cast<size_t>(kind)); }

/// As people type it: in either case, and with or without a hyphen.
Result<SumKind> parse_sum_kind(std::string_view text);

struct SumKinds {
  uint32_t bits = 0;

  /// Those of later releases drop out.
  static SumKinds known_in(uint64_t bits) { return {static_cast<uint32_t>(bits % (1U << kSumNames.size()))}; }

  void add(SumKind kind) { bits |= 1U << static_cast<uint32_t>(kind); }
  bool empty() const { return bits == 0; }
  bool covers(SumKinds other) const { return (other.bits & ~bits) == 0; }
  std::vector<SumKind> list() const;

  bool operator==(const SumKinds&) const = default;
};

/// At most one value of each kind, in the byte order in which its tools print it.
class Sums {
 public:
  /// Nothing unless encode() could have given it.
  static std::optional<Sums> decode(std::string_view encoded);
  /// For each, its kind in one byte and then its value.
  std::string encode() const;

  bool empty() const { return values_.empty(); }
  SumKinds kinds() const;
  /// Lower-case hexadecimal values by the names of their kinds.
  std::map<std::string, std::string> named() const;

  void set(SumKind kind, std::string value) { values_[kind] = std::move(value); }
  /// Takes in those of `others` whose kinds it lacks. Returns whether the two agree in the rest.
  bool merge(const Sums& others);

  bool operator==(const Sums&) const = default;

 private:
  std::map<SumKind, std::string> values_;
};

}  // namespace penstock
