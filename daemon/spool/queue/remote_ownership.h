#pragma once

#include "spool/ledger/transaction.h"

namespace penstock::spool {

/// What a step leaves at its path if it goes without having been confirmed.
RemoteOwnership ownership_left_by(const Step& step);

/// For a step that goes without having been confirmed. Removals that were planned on the strength of it may
/// now meet somebody else's files:
///
///   echo x > f    # refused, since the destination has another f and forbids overwriting
///   rm f          # must not take that one
///
/// The ownership of the file that it would have brought becomes doubtful, and below a directory that it would
/// have moved there is none.
void weaken_ownership_behind(Transaction& tx, const Step& step);

/// For a step that goes after its name has been removed: that removal has only what the step leaves to take.
void revoke_ownership_behind(Transaction& tx, const Step& step);

}  // namespace penstock::spool
