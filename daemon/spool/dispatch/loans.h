#pragma once

#include "spool/dispatch/sender_mailbox.h"
#include "spool/ledger/transaction.h"

namespace penstock::spool {

/// Tells the upload of `version`, whose checksum `handoff` has, which blocks the receiver has already: those
/// that have left the spool, and those that an append or a patch has left as they were.
void add_loans(Transaction& tx, const Version& version, bool is_live, Handoff& handoff);

}  // namespace penstock::spool
