#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace penstock::client {

/// The patterns of `--exclude`, which mean what they do to rsync.
class Exclusions {
 public:
  explicit Exclusions(const std::vector<std::string>& patterns);

  bool empty() const { return rules_.empty(); }
  /// `path` is relative to the top of the transfer.
  bool match(std::string_view path, bool is_directory) const;

 private:
  struct Rule {
    std::string pattern;
    bool is_anchored = false;
    bool wants_directory = false;
  };

  std::vector<Rule> rules_;
};

}  // namespace penstock::client
