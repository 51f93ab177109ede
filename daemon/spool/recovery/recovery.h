#pragma once

#include "spool/core.h"

namespace penstock::spool {

/// In a transaction: fails if the spool has receipts from another destination than that of `options`.
Result<> check_destination(Rows& rows, const Options& options);

/// Reads the facts about a spool, or makes those of a new one, and checks that it fits `options`.
Result<Meta> read_meta(Ledger& ledger, const Options& options);

struct Recovered {
  Meta meta;
  /// If not, those that the ledger does not know have been set aside, and none may be deleted.
  bool orphans_are_garbage = false;
};

/// Brings the ledger to terms with the end of the previous run, and starts a new epoch. Its cost grows with
/// what was in motion then, hardly with the backlog, unless the machine has restarted.
Result<Recovered> recover(Core& core, const Meta& before);

/// Makes all that is staged durable and notes that nothing can be missing at the next start.
Result<> record_clean_stop(Core& core);

}  // namespace penstock::spool
