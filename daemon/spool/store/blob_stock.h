#pragma once

#include <deque>
#include <mutex>

#include "spool/store/blob_store.h"

namespace penstock::spool {

/// Empty blobs for new files. While files are created in quick succession, another thread makes them ahead,
/// so that the program does not wait for the spool's file system to find an inode. Thread-safe.
///
/// The ledger knows nothing of the spares. Those that a crash leaves are swept at the next start.
class BlobStock {
 public:
  struct Blob {
    Id id = 0;
    Fd data;
  };

  BlobStock(Ledger& ledger, const BlobStore& store) : ledger_(ledger), store_(store) {}
  ~BlobStock();

  /// Its id may be older than this call.
  Result<Blob> take();

  /// Deletes the spares if none has been wanted for a while. Returns whether to call it again later.
  bool trim();

 private:
  Result<Blob> make();
  void refill();
  void discard(const std::deque<Blob>& blobs) const;

  Ledger& ledger_;
  const BlobStore& store_;
  std::mutex mutex_;
  std::deque<Blob> spares_;
  Instant last_taken_;
  size_t streak_ = 0;
  bool refilling_ = false;
  std::unique_ptr<ThreadPool> maker_ = std::make_unique<ThreadPool>("spool-stock", 1);
};

}  // namespace penstock::spool
