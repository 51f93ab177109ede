#pragma once

// What a person can decide about one file. A bool tells whether the file was in a state for it.

#include "spool/admin/reporter.h"

namespace penstock::spool {

/// Seals a held draft as it is; or else lets a blocked file replace what it was sparing at the destination.
/// Takes the spool's lock.
Result<bool> publish_file(Core& core, Id name);

/// In a transaction: gives up what is held, lost or blocked. An earlier good version stays or comes back, and
/// nothing is ever removed at the destination. EAGAIN while the sender is trying it.
Result<bool> discard_file(Core& core, Reporter& reporter, const Name& name);

/// In a transaction: gives up a blocked step whose name has left the mount.
void discard_step(Core& core, const Step& step);

/// In a transaction: takes a delivered name, or a directory that has become empty and is not in use, off the
/// listing.
Result<bool> forget_file(Core& core, const Name& name);

}  // namespace penstock::spool
