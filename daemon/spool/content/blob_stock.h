#pragma once

#include <deque>
#include <memory>

#include "base/mutex.h"
#include "base/runtime.h"
#include "spool/ledger/ids.h"
#include "spool/store/blobs.h"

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

  BlobStock(Ids& ids, const Blobs& blobs, Runtime& runtime)
      : ids_(ids), blobs_(blobs), runtime_(runtime), maker_(runtime.make_executor("spool-stock", 1)) {}
  ~BlobStock();

  /// Its id may be older than this call.
  Result<Blob> take();

  /// Deletes the spares if none has been wanted for a while. Returns whether to call it again later.
  bool trim();

 private:
  Result<Blob> make();
  void refill();
  void discard(const std::deque<Blob>& blobs) const;

  Ids& ids_;
  const Blobs& blobs_;
  const Runtime& runtime_;
  Mutex mutex_;
  std::deque<Blob> spares_ GUARDED_BY(mutex_);
  Instant last_taken_ GUARDED_BY(mutex_);
  size_t streak_ GUARDED_BY(mutex_) = 0;
  bool refilling_ GUARDED_BY(mutex_) = false;
  std::unique_ptr<Executor> maker_;
};

}  // namespace penstock::spool
