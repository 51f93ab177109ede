#pragma once

// Brings packs and the ledger to terms after a run that did not end cleanly. Call these before anything else
// uses the spool, and before the search for orphans.

#include "spool/ledger/ledger.h"
#include "spool/store/blobs.h"
#include "spool/store/packs.h"

namespace penstock::spool {

/// The ledger learns where a small file lies only at its release. For those that were still open, or closed
/// and not yet released, this takes it from the packs' indexes.
Result<> find_packed_drafts(Ledger& ledger, const Blobs& blobs, const Packs& packs);

/// After a power cut, an index may lack a blob whose data and row have both survived. The pack would be
/// deleted with that blob still in it.
Result<> repair_pack_indexes(Ledger& ledger, const Packs& packs);

}  // namespace penstock::spool
