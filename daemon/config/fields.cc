#include "config/fields.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/path.h"
#include "base/quantities.h"
#include "base/text.h"

namespace penstock::config {
namespace {

template <class Value>
Reader stored(Value& out, Result<Value> (*parse)(std::string_view)) {
  return scalar([&out, parse](std::string_view text) -> Result<> {
    out = TRY(parse(text));
    return {};
  });
}

std::optional<uint64_t> parse_integer(std::string_view text, int base) {
  uint64_t value = 0;
  const auto parsed = std::from_chars(text.begin(), text.end(), value, base);
  return parsed.ec == std::errc() && parsed.ptr == text.end() ? std::optional(value) : std::nullopt;
}

Result<> check_single(const Setting& setting) {
  if (setting.is_list) return fail(EINVAL, "give one value, not a list");
  if (setting.values.front().find('\0') != std::string::npos)
    return fail(EINVAL, "the value holds a NUL byte");
  if (trim(setting.values.front()).empty()) return fail(EINVAL, "the value is empty");
  return {};
}

}  // namespace

Reader scalar(std::function<Result<>(std::string_view)> read) {
  return [read = std::move(read)](const Setting& setting) -> Result<> {
    TRY(check_single(setting));
    return read(trim(setting.values.front()));
  };
}

Reader one_or_more(std::function<Result<>(std::string_view)> read) {
  return [read_one = scalar(std::move(read))](const Setting& setting) -> Result<> {
    if (setting.values.empty()) return fail(EINVAL, "the list is empty");
    for (const std::string& value : setting.values) TRY(read_one({.values = {value}}));
    return {};
  };
}

Reader flag(bool& out) {
  return scalar([&out](std::string_view text) -> Result<> {
    const Result<size_t> index = parse_choice(text, {"false", "true", "no", "yes", "off", "on", "0", "1"});
    if (!index) return fail(EINVAL, "\"{}\" is neither true nor false", printable(text));
    out = *index % 2 == 1;
    return {};
  });
}

Reader word(std::string& out) {
  return scalar([&out](std::string_view text) -> Result<> {
    if (text.size() > kMaxNameBytes || text.find('/') != std::string_view::npos) {
      return fail(EINVAL, "a name has no slash, and at most {} bytes", kMaxNameBytes);
    }
    out = text;
    return {};
  });
}

Reader words(std::vector<std::string>& out, size_t most) {
  return [&out, most](const Setting& setting) -> Result<> {
    const auto is_several = [&](const std::string& value) {
      return value.find_first_of(setting.is_list ? "," : ", ") != std::string::npos;
    };
    if (std::ranges::any_of(setting.values, is_several)) {
      return fail(EINVAL, R"(write several as a list, like ["one", "two"])");
    }
    if (setting.values.size() > most) return fail(EINVAL, "give at most {} values", most);
    out.clear();
    for (const std::string& value : setting.values) TRY(word(out.emplace_back())({.values = {value}}));
    return {};
  };
}

Reader sum_kinds(SumKinds& out) {
  return [&out](const Setting& setting) -> Result<> {
    std::vector<std::string> names;
    TRY(words(names)(setting));
    for (const std::string& name : names) out.add(TRY(parse_sum_kind(name)));
    return {};
  };
}

Reader path(std::string& out, std::string directory) {
  return [&out, directory = std::move(directory)](const Setting& setting) -> Result<> {
    TRY(check_single(setting));
    std::string_view text = setting.values.front();
    if (trim(text) != text)
      return fail(EINVAL, "\"{}\" begins or ends with a space. Remove it.", printable(text));
    if (text.starts_with('~') || text.starts_with('$')) {
      return fail(EINVAL, "\"{}\": neither ~ nor variables are expanded. Write the path in full.",
                  printable(text));
    }
    out = text.starts_with('/') ? "/" : directory;
    while (!text.empty()) {
      if (const std::string_view name = pop_component(text); name != ".") out = join_path(out, name);
    }
    return {};
  };
}

Reader size(uint64_t& out) { return stored(out, parse_size); }

Reader rate(uint64_t& out) { return stored(out, parse_rate); }

Reader duration(Duration& out, Duration least) {
  return scalar([&out, least](std::string_view text) -> Result<> {
    out = TRY(parse_duration(text));
    if (out < least) return fail(EINVAL, "it must be at least {}", format_duration(least));
    return {};
  });
}

Reader time_limit(std::optional<Duration>& out, Duration least) {
  return scalar([&out, least](std::string_view text) -> Result<> {
    out.reset();
    if (means_unlimited(text)) return {};
    const Result<> read = duration(out.emplace(), least)({.values = {std::string(text)}});
    if (read) return {};
    return fail(EINVAL, R"({}{} For no limit, write "unlimited".)", read.error().message,
                read.error().message.ends_with('.') ? "" : ".");
  });
}

Reader mode(uint32_t& out) {
  return scalar([&out](std::string_view text) -> Result<> {
    const std::optional<uint64_t> bits = parse_integer(text.starts_with("0o") ? text.substr(2) : text, 8);
    if (!bits || *bits > 07777)
      return fail(EINVAL, R"("{}" is not a mode. Write it like "1777".)", printable(text));
    out = static_cast<uint32_t>(*bits);
    return {};
  });
}

Result<uint64_t> parse_count(std::string_view text, uint64_t least, uint64_t most) {
  const std::optional<uint64_t> value = parse_integer(text, 10);
  if (value && *value >= least && *value <= most) return *value;
  return fail(EINVAL, "\"{}\" is not a whole number from {} to {}", printable(text), least, most);
}

Result<size_t> parse_choice(std::string_view text, const std::vector<std::string_view>& names) {
  const auto found = std::ranges::find(names, lower_case(text));
  if (found != names.end()) return static_cast<size_t>(found - names.begin());
  return fail(EINVAL, "\"{}\" is not one of {}.{}", printable(text), fmt::join(names, ", "),
              suggestion(text, names));
}

}  // namespace penstock::config
