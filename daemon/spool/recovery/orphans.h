#pragma once

// Blobs that the ledger does not know. After a kill they are data whose deletion was cut short. After any
// loss in the ledger they may be the only copies of files.

#include <atomic>
#include <memory>

#include "spool/api/options.h"
#include "spool/ledger/ledger.h"
#include "spool/store/blobs.h"
#include "spool/store/packs.h"

namespace penstock::spool {

struct Orphans {
  uint64_t with_data = 0;
  int64_t oldest_ns = 0;  ///< The earliest time at which one of those was written.
  Id highest = 0;         ///< Of all blobs and packs. No id up to this one may be used again.
  Result<> rescued;       ///< If not, some are still where they were.
};

/// Gives each that has data a file in Blobs::kLostAndFound, durably, and deletes the empty ones. Call it
/// before anything else uses the spool.
Orphans rescue_orphans(const Options& options, Ledger& ledger, const Blobs& blobs, Packs& packs);

/// Deletes those of earlier runs, beside everything else. Only for a ledger that is known to be whole.
class OrphanSweeper {
 public:
  OrphanSweeper(const Options& options, Ledger& ledger, const Blobs& blobs, Packs& packs);
  ~OrphanSweeper() { is_stopping_ = true; }

 private:
  Result<> sweep_blob(Id blob);
  Result<> sweep_pack(Id pack);

  Ledger& ledger_;
  const Blobs& blobs_;
  Packs& packs_;
  std::atomic<bool> is_stopping_ = false;
  const std::unique_ptr<Executor> executor_;
};

}  // namespace penstock::spool
