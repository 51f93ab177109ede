#pragma once

#include <stop_token>

#include "spool/core.h"

namespace penstock::spool {

/// In a transaction: fails if the spool has receipts from another destination than that of `options`.
Result<> check_destination(Rows& rows, const Options& options);

/// Reads the facts about a spool, or makes those of a new one, and checks that it fits `options`.
Result<Meta> read_meta(Ledger& ledger, const Options& options);

/// Brings the ledger to terms with the end of the previous run, and starts a new epoch. Its cost grows with
/// what was in motion then, hardly with the backlog.
Result<> recover(Core& core, const Meta& before);

/// Deletes the blobs of earlier runs that the ledger does not know. May run beside everything else.
void sweep_orphans(Core& core, const std::stop_token& stop);

/// Makes all that is staged durable and notes that nothing can be missing at the next start.
Result<> record_clean_stop(Core& core);

}  // namespace penstock::spool
