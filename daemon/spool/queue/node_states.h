#pragma once

#include <map>
#include <vector>

#include "spool/ledger/changes.h"
#include "spool/ledger/spool_lock.h"
#include "spool/ledger/transaction.h"
#include "spool/store/retention.h"

namespace penstock::spool {

/// What the ledger runs before each commit: derives the state of each node that was touched, and drops what
/// is no longer needed, the node included. The cost for a node does not grow with its steps, versions or
/// names.
void derive_nodes(Transaction& tx, Retention& retention, const std::map<Id, TouchedNode>& touched)
    REQUIRES(spool_lock);

}  // namespace penstock::spool
