#pragma once

// Who owns and has owned things, for a destination that preserves owners. Those that take rows run in a
// transaction.

#include "spool/names/tree.h"

namespace penstock::spool {

/// Root has given the node to another user.
void note_chown(Node& node, uint32_t former_owner);

/// The destination has caught up with the node, so it no longer has it under a former owner.
void note_owner_delivered(Node& node);

/// The node, if it is a directory, will be made anew under another name. What the destination has there was
/// never any former owner's to give: `mv given victim` must not bring a chown of `victim`.
void forget_former_owners(Rows& rows, Id node_id);

/// Adds to a step the owners of `directory` and those above it, as they are when its paths are frozen.
void add_directory_owners(Rows& rows, Tree& tree, Id directory, bool of_source, Step& step);
/// The same for the directory that `path` lies in.
void add_directory_owners(Rows& rows, Tree& tree, std::string_view path, bool of_source, Step& step);

Provenance provenance_of(Rows& rows, const Step& step);

}  // namespace penstock::spool
