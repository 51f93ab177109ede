#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>

#include "base/mutex.h"
#include "base/result.h"
#include "receive/export/directory.h"
#include "receive/export/lenders.h"

namespace penstock::receive {

/// Makes directory entries durable, with as few syncs as it can prove to be enough. Thread-safe; blocks.
class DirectorySyncs {
 public:
  /// Returns after a sync of `directory` that began after the call. Threads that wait together share one.
  Result<> join(const Directory& directory);

  /// Makes sure that the entry of `child` in `parent` is durable. Finding it proves nothing, since another
  /// thread or a crashed run may have made it; only an earlier call for the very same directory does.
  /// `epoch` is what epoch() was before `child` was opened.
  Result<> sync_entry(const Directory& parent, const Directory& child, uint64_t epoch);

  uint64_t epoch();
  /// Call after moving or removing a directory: what sync_entry() has proved may no longer hold.
  void forget();

 private:
  struct Round {
    std::optional<Result<>> result;
  };
  struct Queue {
    std::shared_ptr<Round> next;  ///< The round that has not begun.
    bool syncing = false;
    size_t members = 0;
    Condition round_over;
  };

  Mutex mutex_;
  std::map<FileId, Queue> queues_ GUARDED_BY(mutex_);
  uint64_t epoch_ GUARDED_BY(mutex_) = 0;
  std::unordered_set<std::string> synced_entries_ GUARDED_BY(mutex_);
};

}  // namespace penstock::receive
