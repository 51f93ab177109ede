#pragma once

#include <optional>
#include <vector>

#include "spool/ledger/transaction.h"

namespace penstock::spool {

/// Gives every name below a directory, each after those below it. The caller may change or remove them, and
/// may go on in a later transaction.
class TreeWalk {
 public:
  explicit TreeWalk(Id directory) : levels_{{.directory = directory}} {}

  std::optional<Name> next(Transaction& tx);

 private:
  struct Level {
    Id name = 0;  ///< 0 at the top.
    Id directory = 0;
    Id read_up_to = 0;
  };

  std::vector<Level> levels_;
};

}  // namespace penstock::spool
