#pragma once

#include <string>
#include <vector>

#include "spool/ledger/transaction.h"
#include "spool/names/tree.h"

namespace penstock::spool {

/// The latest step before `before` that renames `path` or a directory above it into place.
std::optional<Step> last_move_to(Transaction& tx, std::string_view path, Id before);

/// The paths that the node's delivered file may have at the destination just now, while renames of it or of
/// directories above it are queued or on their way. It takes them in this order.
std::vector<std::string> places_of(Transaction& tx, Tree& tree, Id node);

}  // namespace penstock::spool
