#pragma once

#include <string>
#include <vector>

#include "spool/ledger/transaction.h"
#include "spool/names/tree.h"

namespace penstock::spool {

/// The paths that the node's delivered file may have at the destination just now, while renames of it or of
/// directories above it are queued or on their way. It takes them in this order.
std::vector<std::string> places_of(Transaction& tx, Tree& tree, Id node);

}  // namespace penstock::spool
