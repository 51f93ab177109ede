#include "library/put_failures.h"

#include "base/path.h"

namespace penstock::client {

void FailedTargets::add(const std::string& target) {
  const std::string_view kept = *failed_.insert(target).first;
  std::string_view directory = parent_of(kept);
  while (!directory.empty() && first_below_.emplace(directory, kept).second) directory = parent_of(directory);
}

std::optional<std::string> FailedTargets::at_or_above(std::string_view path) const {
  for (; !path.empty(); path = parent_of(path)) {
    if (failed_.contains(path)) return std::string(path);
  }
  return std::nullopt;
}

std::optional<std::string> FailedTargets::affecting(std::string_view path) const {
  if (std::optional<std::string> above = at_or_above(path)) return above;
  const auto below = first_below_.find(path);
  if (below == first_below_.end()) return std::nullopt;
  return std::string(below->second);
}

}  // namespace penstock::client
