#pragma once

// Blobs that the ledger does not know. After a kill they are spares, or data whose deletion was cut short.
// After any loss in the ledger they may be the only copies of files.

#include <stop_token>

#include "spool/core.h"

namespace penstock::spool {

constexpr const char* kLostAndFound = "lost+found";

struct Orphans {
  uint64_t with_data = 0;
  int64_t oldest_ns = 0;  ///< The earliest time at which one of those was written.
  Id highest = 0;         ///< Of all blobs. No id up to this one may be used again.
  Result<> rescued;       ///< If not, some are still where they were.
};

/// Moves those with data to kLostAndFound in the spool, durably, and deletes the empty ones. Call it before
/// anything else uses the spool.
Orphans rescue_orphans(Core& core);

/// Deletes those of earlier runs. Only for a ledger that is known to be whole. May run beside everything
/// else.
void sweep_orphans(Core& core, const std::stop_token& stop);

}  // namespace penstock::spool
