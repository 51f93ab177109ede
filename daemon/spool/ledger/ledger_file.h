#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "base/fd.h"
#include "base/runtime.h"
#include "base/units.h"
#include "spool/ledger/records.h"
#include "spool/ledger/spool_lock.h"

namespace penstock::spool {

namespace sqlite {
class Database;
}

/// The ledger on disk: SQLite with a write-ahead log, and room kept for it. Syncs and checkpoints run outside
/// the spool's lock, so that a slow disk holds up only those who asked for durability.
class LedgerFile {
 public:
  /// Room that is kept for the ledger, so that the spool can start and drain on a full disk.
  static constexpr uint64_t kReserveBytes = 4 * kMiB;

  /// Creates it, or migrates it to the present format.
  static Result<std::unique_ptr<LedgerFile>> open(const std::string& directory, const Runtime& runtime);
  ~LedgerFile();

  /// Where its files have gone; none if no name has been delivered, so that a wrong `to` can be corrected
  /// until then.
  Result<std::optional<std::string>> destination_in_use() REQUIRES(spool_lock);
  /// The same for a ledger that was closed, without a lock or a trace. None if there is no ledger, or if it
  /// is in use or awaits recovery.
  static Result<std::optional<std::string>> inspect_destination(const std::string& directory);

  /// For a new ledger it is all empty.
  const Meta& meta_at_start() const { return meta_at_start_; }
  /// Whether it was opened without its write-ahead log, which only a clean close removes.
  bool log_was_missing() const { return log_was_missing_; }

  // For Ledger, which has more to say about them.
  sqlite::Database& database() REQUIRES(spool_lock) { return *database_; }
  Result<> commit(bool wrote) REQUIRES(spool_lock);
  /// Logs a failed transaction, and returns its error with the remedy.
  Error note_failure(int code, std::string_view cause) REQUIRES(spool_lock);
  std::string problem() const REQUIRES(spool_lock);
  Result<> sync();

  bool has_unsynced() const { return synced_ < commits_; }
  /// Counts those that wrote.
  uint64_t commits() const { return commits_; }

  /// Moves the log into the database when it has grown. For the dispatcher only. Takes `mutex` only if
  /// writers keep the log from ever being caught up with.
  void checkpoint(SpoolMutex& mutex) EXCLUDES(spool_lock);
  /// Whether checkpoint() should be called again even if nothing more is written. For the dispatcher only.
  bool has_checkpoint_due() const;
  /// The same however short the log is.
  void checkpoint_now() REQUIRES(spool_lock);

  struct Pages {
    int64_t used = 0;
    int64_t free = 0;
  };
  Result<Pages> count_pages() REQUIRES(spool_lock);
  /// Whether it can give pages back a few at a time. One from before that was so is rewritten when it is
  /// opened, if the disk has room for that.
  bool can_shrink() const { return can_shrink_; }
  /// Gives back up to `most_pages` free pages, or all by a rewrite unless can_shrink(). The file gets shorter
  /// at the next checkpoint. For the dispatcher's thread only, as is the next.
  Result<> shrink(int most_pages) REQUIRES(spool_lock);
  /// Moves the log however short it is, and then cuts its file short too.
  Result<> cut_log(SpoolMutex& mutex) EXCLUDES(spool_lock);

  /// Returns whether there was one.
  bool give_up_reserve();
  /// Takes the reserve back if it was given up and the disk has room again.
  void restore_reserve();

 private:
  LedgerFile(std::string directory, Fd reserve, bool log_was_missing, const Runtime& runtime);
  Result<> prepare();
  Result<> rewrite();
  Result<> move_log();
  Failure cannot_shrink(int code, std::string_view cause) const;
  Error describe(int code, std::string_view cause) const;

  const std::string directory_;
  const Runtime& runtime_;
  const bool log_was_missing_;
  Meta meta_at_start_;
  Fd reserve_;
  std::atomic<bool> has_reserve_ = false;
  std::unique_ptr<sqlite::Database> database_;
  std::unique_ptr<sqlite::Database> checkpointer_;
  Fd log_;
  bool can_shrink_ = false;
  std::string last_failure_ GUARDED_BY(spool_lock);
  std::string checkpoint_failure_ GUARDED_BY(spool_lock);

  std::atomic<int> log_pages_ = 0;
  int pages_last_seen_ = 0;
  std::optional<Instant> checkpoint_retry_;  ///< After a failure.
  std::atomic<uint64_t> commits_ = 0;
  std::atomic<uint64_t> synced_ = 0;
  std::atomic<int> sync_errno_ = 0;
  Mutex sync_mutex_;
};

/// The space that an unprivileged user can still take on the file system of `fd`.
uint64_t free_disk_bytes(int fd);

}  // namespace penstock::spool
