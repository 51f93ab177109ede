#pragma once

#include <optional>
#include <vector>

#include "spool/ledger/row_table.h"

namespace penstock::spool {

/// Where there is a `uid`, none means all users.
class NodeRows : public RowTable<Node> {
 public:
  using RowTable::RowTable;

  /// Those that have no name left.
  std::vector<Node> removed();
  /// Those that are lost, held or blocked, in that order.
  std::vector<Node> troubled(std::optional<uint32_t> uid, size_t most);
  /// By id, those in one of these three states.
  std::vector<Node> in_state(FileState state, Id after, size_t most);
  /// Those that have been missing since `ticket` was taken, or longer.
  std::vector<Node> missing(Id ticket);
  /// Whether any directory has former owners.
  bool any_directory_given_away();
  /// As of the last commit.
  FileCounts counts(std::optional<uint32_t> uid);
};

}  // namespace penstock::spool
