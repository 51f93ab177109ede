#pragma once

// Who owns and has owned things, for a destination that preserves owners.

#include "base/attributes.h"
#include "spool/names/tree.h"

namespace penstock::spool {

/// Root has given the node to another user.
void note_chown(Node& node, uint32_t former_owner);

/// The destination has caught up with the node, so it no longer has it under a former owner.
void note_owner_delivered(Node& node);

/// The node, if it is a directory, will be made anew under another name. What the destination has there was
/// never any former owner's to give: `mv given victim` must not bring a chown of `victim`.
void forget_former_owners(Transaction& tx, Id node_id);

/// Adds to a step the owners of `directory` and those above it, as they are when its paths are frozen.
void add_directory_owners(Transaction& tx, Tree& tree, Id directory, StepEnd end, Step& step);

Provenance provenance_of(Transaction& tx, const Step& step);

}  // namespace penstock::spool
