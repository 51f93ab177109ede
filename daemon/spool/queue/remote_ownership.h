#pragma once

#include "spool/names/tree.h"
#include "spool/queue/queue.h"

namespace penstock::spool {

/// The claim that a step leaves on its path if it goes without having been confirmed.
RemoteOwnership claim_left_by(const Step& step);

/// In a transaction, for a step that goes without having been confirmed. Removals that were planned on the
/// strength of it may now meet somebody else's files. The claim on the file that it would have brought
/// becomes doubtful, and those below a directory that it would have moved are void.
void weaken_claims_behind(Rows& rows, Tree& tree, Queue& queue, const Step& step);

}  // namespace penstock::spool
