#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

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

  struct Prefix {
    std::string_view path;
    FileId id;  ///< Of the directory that it led to.
  };
  /// As much of `path` below `root` as sync_entry() need not be called for, at one system call for each name.
  /// It only looks: a race may lead it anywhere, so open the prefix safely and compare the id.
  Prefix synced_prefix(const Directory& root, std::string_view path);

  uint64_t epoch();
  /// Call after moving or removing a directory, for each name that it had or has: `mv a b; mv b a` leaves the
  /// same entry, but no longer a durable one.
  void forget(const Entry& entry);

 private:
  /// A directory for good, since an inode number alone may be reused.
  struct Incarnation {
    FileId id;
    int64_t born_ns = 0;
    bool operator==(const Incarnation&) const = default;
  };
  /// Nothing if `path` is no directory, or its file system gives no time of birth.
  static std::optional<Incarnation> incarnation_at(int directory, const char* path);
  bool is_synced(FileId parent, std::string_view name, const Incarnation& child);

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
  std::map<std::pair<FileId, std::string>, Incarnation> synced_entries_ GUARDED_BY(mutex_);
};

}  // namespace penstock::receive
