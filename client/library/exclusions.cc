#include "library/exclusions.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/path.h"

namespace penstock::client {
namespace {

/// As the shell would, but "**" stands for anything, slashes included.
bool glob_matches(std::string_view pattern, std::string_view text) {
  const size_t stars = pattern.find("**");
  if (stars == std::string_view::npos)
    return ::fnmatch(std::string(pattern).c_str(), std::string(text).c_str(), FNM_PATHNAME) == 0;
  const std::string_view after =
      pattern.substr(std::min(pattern.find_first_not_of('*', stars), pattern.size()));
  size_t start = 0;
  while (start <= text.size() && !glob_matches(pattern.substr(0, stars), text.substr(0, start))) ++start;
  for (; start <= text.size(); ++start) {
    if (glob_matches(after, text.substr(start))) return true;
  }
  return false;
}

}  // namespace

Exclusions::Exclusions(const std::vector<std::string>& patterns) {
  for (std::string_view pattern : patterns) {
    // "d/***" is d with all in it, and "**/f" also the f at the top.
    if (pattern.ends_with("/***")) pattern.remove_suffix(3);
    if (pattern.starts_with("**/")) pattern.remove_prefix(3);
    Rule rule{.is_anchored = pattern.starts_with('/'), .wants_directory = pattern.ends_with('/')};
    if (rule.is_anchored) pattern.remove_prefix(1);
    if (pattern.ends_with('/')) pattern.remove_suffix(1);
    rule.pattern = pattern;
    if (!pattern.empty()) rules_.push_back(std::move(rule));
  }
}

bool Exclusions::match(std::string_view path, bool is_directory) const {
  return std::ranges::any_of(rules_, [&](const Rule& rule) {
    if (rule.wants_directory && !is_directory) return false;
    for (std::string_view tail = path; !tail.empty(); pop_component(tail)) {
      if (glob_matches(rule.pattern, tail)) return true;
      if (rule.is_anchored) break;
    }
    return false;
  });
}

}  // namespace penstock::client
