#pragma once

#include <map>

#include "base/findings.h"
#include "spool/ledger/spool_lock.h"
#include "spool/ledger/transaction.h"

namespace penstock::spool {

/// Whether the spool has nothing left to send, but for what is held or open.
bool is_drained(Transaction& tx);

/// The links that files at the destination will have once the mount's removals have arrived. The destination
/// does not tell which names are one file's, so after `rm twin; echo x >> f` it would still count two.
class LinkCounts {
 public:
  /// Call it for a node that may be about to lose a name.
  void note_sighting(Transaction& tx, Id node, const Sighting& seen) REQUIRES(spool_lock);
  void note_removal(Id node) REQUIRES(spool_lock);
  uint32_t of(Transaction& tx, const Sighting& seen) REQUIRES(spool_lock);

 private:
  void forget_if_outdated(Transaction& tx) REQUIRES(spool_lock);

  std::map<Id, uint64_t> identities_ GUARDED_BY(spool_lock);
  std::map<uint64_t, uint32_t> links_ GUARDED_BY(spool_lock);  ///< By identity.
};

}  // namespace penstock::spool
