#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/precondition.h"
#include "spool/ledger/path_range.h"
#include "spool/ledger/row_table.h"

namespace penstock::spool {

/// Contents that may be at a path of the destination once the steps up to `as_of` have run. Only the latest
/// kMost are kept.
class ResidueRows {
 public:
  static constexpr int64_t kMost = 250'000;

  explicit ResidueRows(sqlite::Database& database) : database_(database) {}

  void add(std::string_view path, const SentContent& content, Id as_of);
  /// The latest first.
  std::vector<SentContent> at(std::string_view path, size_t most);
  /// The paths in `range` that may have a symbolic link to `target`.
  std::vector<std::string> links_to(std::string_view target, const PathRange& range);
  void drop(std::string_view path, Id as_of);
  void move_below(std::string_view from, std::string_view to, Id as_of);

 private:
  sqlite::Database& begun();

  sqlite::Database& database_;
};

}  // namespace penstock::spool
