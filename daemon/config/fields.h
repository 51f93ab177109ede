#pragma once

// The kinds of value that a key can have. Each function makes a reader that checks a setting and stores it in
// `out`, which must outlive the reader.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/result.h"
#include "base/suggestion.h"
#include "base/sums.h"
#include "config/document.h"

namespace penstock::config {

using Reader = std::function<Result<>(const Setting&)>;

struct Field {
  std::string_view key;
  Reader read;
  /// For a key that must be given: a value to suggest.
  std::string_view example;
};
using Fields = std::vector<Field>;

/// For one value, without the white space around it.
Reader scalar(std::function<Result<>(std::string_view)> read);

/// The same for each value of a list.
Reader one_or_more(std::function<Result<>(std::string_view)> read);

Reader flag(bool& out);
Reader word(std::string& out);
/// They take the place of the default.
Reader words(std::vector<std::string>& out, size_t most = SIZE_MAX);
Reader sum_kinds(SumKinds& out);
/// Relative to `directory`; without doubled or trailing slashes.
Reader path(std::string& out, std::string directory);
Reader size(uint64_t& out);
Reader rate(uint64_t& out);
Reader duration(Duration& out, Duration least = Duration());
/// "unlimited" is stored as none.
Reader time_limit(std::optional<Duration>& out, Duration least = Duration());
/// Octal, however it is typed.
Reader mode(uint32_t& out);

Result<uint64_t> parse_count(std::string_view text, uint64_t least, uint64_t most);
Result<size_t> parse_choice(std::string_view text, const std::vector<std::string_view>& names);

template <class Integer>
Reader count(Integer& out, uint64_t least, uint64_t most) {
  return scalar([&out, least, most](std::string_view text) -> Result<> {
    out = static_cast<Integer>(TRY(parse_count(text, least, most)));
    return {};
  });
}

/// Stores the index of the name, so `names` must be in the order of the values of `Value`.
template <class Value>
Reader choice(Value& out, std::vector<std::string_view> names) {
  return scalar([&out, names = std::move(names)](std::string_view text) -> Result<> {
    out = static_cast<Value>(TRY(parse_choice(text, names)));
    return {};
  });
}

}  // namespace penstock::config
