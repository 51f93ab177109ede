#pragma once

#include <vector>

#include "spool/ledger/row_table.h"

namespace penstock::spool {

class KeptFileRows : public RowTable<KeptFile> {
 public:
  using RowTable::RowTable;

  bool any();
  std::vector<KeptFile> of(Id node);
  /// As of the last commit: those that hold no version's blocks, wait for none, and have no reader.
  std::vector<KeptFile> unused();
};

}  // namespace penstock::spool
