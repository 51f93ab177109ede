#pragma once

#include "spool/api/options.h"
#include "spool/dispatch/remote_calls.h"
#include "spool/ledger/ledger.h"
#include "spool/ledger/ledger_file.h"
#include "spool/names/tree.h"
#include "spool/queue/disposal.h"
#include "spool/queue/planner.h"
#include "spool/recovery/destination.h"
#include "spool/store/blobs.h"
#include "spool/store/packs.h"
#include "spool/store/space_account.h"

namespace penstock::spool {

/// Begins and ends a run of the spool.
class Recovery {
 public:
  struct Parts {
    const Options& options;
    LedgerFile& ledger_file;
    Ledger& ledger;
    Tree& tree;
    const Blobs& blobs;
    Packs& packs;
    SpaceAccount& account;
    Planner& planner;
    Disposal& disposal;
    RemoteCalls& calls;
    Destination& destination;
  };

  struct Recovered {
    Meta meta;
    /// If not, those that the ledger does not know have been set aside, and none may be deleted.
    bool orphans_are_garbage = false;
  };

  explicit Recovery(const Parts& parts) : parts_(parts) {}

  /// Makes a new spool's root; or brings the ledger to terms with the end of the previous run. Then it starts
  /// a new epoch. Its cost grows with what was in motion, hardly with the backlog, unless the machine has
  /// restarted.
  Result<Recovered> recover() EXCLUDES(spool_lock);

  /// Makes all that is staged durable and notes that nothing can be missing at the next start.
  Result<> record_clean_stop() EXCLUDES(spool_lock);

 private:
  Result<Meta> read_meta();
  void recover_rows(Transaction& tx, bool power_cut) REQUIRES(spool_lock);
  void recover_draft(Transaction& tx, const Version& version, bool power_cut);
  Result<> restart_clocks();
  Result<Meta> finish();

  const Parts parts_;
};

}  // namespace penstock::spool
