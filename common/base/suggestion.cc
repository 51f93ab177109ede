#include "base/suggestion.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/quantities.h"
#include "base/text.h"

namespace penstock {
namespace {

/// Levenshtein's.
size_t distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t best = std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter == to[i - 1] ? 0 : 1)});
      diagonal = std::exchange(row[i], best);
    }
  }
  return row.back();
}

}  // namespace

std::string suggestion(std::string_view typed, const std::vector<std::string_view>& names) {
  const std::string lower = lower_case(typed.substr(0, 64));
  const auto remoteness = [&](std::string_view name) {
    const bool overlaps =
        lower.size() >= 4 && (name.starts_with(lower) || name.ends_with(lower) || lower.starts_with(name));
    return std::min(distance(lower, name), overlaps ? size_t{2} : SIZE_MAX);
  };
  const auto nearest = std::ranges::min_element(names, {}, remoteness);
  if (nearest == names.end() ||
      remoteness(*nearest) > std::max<size_t>(lower.size() > 3 ? 2 : 1, lower.size() / 3))
    return "";
  return fmt::format(" Did you mean `{}`?", printable(*nearest));
}

}  // namespace penstock
