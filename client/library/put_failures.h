#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace penstock::client {

/// The targets of a put that have failed, by their canonical paths. Each question is answered with one of
/// them.
class FailedTargets {
 public:
  void add(const std::string& target);

  /// `path` itself, or a directory above it.
  std::optional<std::string> at_or_above(std::string_view path) const;
  /// The same, or else the first below it.
  std::optional<std::string> affecting(std::string_view path) const;

 private:
  std::set<std::string, std::less<>> failed_;
  std::map<std::string, std::string_view, std::less<>> first_below_;  ///< By directory; views of `failed_`.
};

}  // namespace penstock::client
