#pragma once

#include <vector>

#include "spool/ledger/row_table.h"

namespace penstock::spool {

class AttemptRows : public RowTable<Attempt> {
 public:
  using RowTable::RowTable;

  /// The oldest first. There are about as many as steps can be in flight.
  std::vector<Attempt> all();
};

}  // namespace penstock::spool
