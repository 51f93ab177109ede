#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/file_hasher.h"
#include "base/mutex.h"
#include "spool/api/call.h"
#include "spool/ledger/spool_lock.h"
#include "spool/ledger/transaction.h"
#include "spool/queue/preconditions.h"

namespace penstock::spool {

/// The version that is being written.
struct Draft {
  Id version = 0;
  Id blob = 0;
  /// Where its bytes are while it has no file of its own.
  PackSlot slot;
  bool is_first = false;      ///< Its file was created with it.
  uint64_t blob_bytes = 0;    ///< Space taken. The ledger learns it when the draft ends.
  uint64_t shared_bytes = 0;  ///< This much of the blob also belongs to sealed versions, and must not change.
  FileHasher hasher;
  Overwriting overwriting;
  bool in_order = true;          ///< Only appended to, so sealing reads nothing back.
  bool must_be_durable = false;  ///< It, or the undelivered version that it replaces, was synced.
  bool has_unsynced = true;
  std::string doubt;             ///< Why it will be held rather than sealed.
  std::optional<Error> failure;  ///< A change went wrong halfway: the hasher no longer matches the blob.
  Extent awaited;                ///< By a write that waits.
  uint64_t written_bytes = 0;
  /// Those before it have been offered to Streams, or were there to begin with.
  uint64_t next_block_ahead = 0;
};

struct FileContent {
  /// Of the version that the mount shows. Null until it is needed, and while a draft has no file of its own.
  std::shared_ptr<const Fd> data;
  /// Where it begins in `data`, if that is not its own file but its pack, or stands in for an empty blob.
  std::optional<uint64_t> borrowed_at;
  uint64_t data_bytes = 0;
  std::optional<Draft> draft;
  /// In place of `data`, for a version that has no blob: what its receipt says.
  std::optional<Checksum> delivered;
  /// The ledger knows which blocks are not in `data`. None is from here on, which spares most writes a look.
  uint64_t away_until = 0;

  /// Leaves it to be loaded again.
  void unload() {
    data.reset();
    borrowed_at.reset();
    delivered.reset();
    data_bytes = 0;
    away_until = 0;
  }
};

/// What all handles on one regular file share.
class OpenFile {
 public:
  OpenFile(Id id, FileContent content) : node(id), content_(std::move(content)) {}

  const Id node;
  /// The threads that wait for the content's lock.
  std::atomic<size_t> contenders = 0;
  /// The handles that have changed the file and have not been closed since.
  std::atomic<size_t> authors = 0;
  /// All its blocks are being fetched into the spool, so Overflow leaves it alone.
  std::atomic<bool> is_coming_home = false;

  /// It may be setuid or setgid, which a write takes away.
  std::atomic<bool> may_set_id = false;
  /// It is known not to be an unread foreign file, which spares most calls a look at the ledger.
  std::atomic<bool> has_digests = false;

  size_t handles GUARDED_BY(spool_lock) = 0;
  size_t chores GUARDED_BY(spool_lock) = 0;  ///< Those of the handles that no program has.
  size_t writers GUARDED_BY(spool_lock) = 0;
  /// From the last writer's release to the end of its seal: an id taken at that release.
  Id closed_at GUARDED_BY(spool_lock) = 0;
  /// Why that seal could not be recorded.
  std::string unrecorded GUARDED_BY(spool_lock);
  /// Writes do not touch the ledger; they leave the file's size and time here.
  std::optional<uint64_t> size_bytes GUARDED_BY(spool_lock);
  std::optional<int64_t> modified_ns GUARDED_BY(spool_lock);
  /// The same for the space that its draft takes.
  std::atomic<uint64_t> blob_bytes = 0;

 private:
  friend class LockedContent;
  Mutex content_mutex_;
  FileContent content_;
};

/// The only way to a file's content, which it keeps locked. A parked call has none, so that lock is held only
/// for work on the spool's disk.
class LockedContent {
 public:
  LockedContent(Call& call, std::shared_ptr<OpenFile> file) EXCLUDES(spool_lock);

  OpenFile& file() const { return *file_; }
  FileContent& operator*() const { return file_->content_; }

 private:
  const std::shared_ptr<OpenFile> file_;
  std::unique_lock<Mutex> lock_;
};

/// Tells reading from end to end from picking out a header.
struct ReadPattern {
  uint64_t start = 0;  ///< Of the reads that have followed each other,
  uint64_t end = 0;    ///< and where they have got to.

  /// How far to read ahead of `range`: as far as it has come, so that a short read wastes little.
  uint64_t bytes_ahead_of(Extent range);
};

/// One open(2). Use its fields with its file's content locked.
struct Handle {
  std::shared_ptr<OpenFile> file;
  bool writable = false;
  bool is_chores = false;
  bool changed = false;          ///< It created, truncated or wrote the file.
  bool wrote = false;            ///< Since it was opened, or last closed with delivery.
  std::optional<Error> failure;  ///< A handle that failed keeps failing.
  ReadPattern reads;
  /// Where the closed version `mapped` may have data, for lseek(2).
  std::vector<Extent> map;
  Id mapped = 0;
  uint64_t mapped_from = 0;

  void set_changed(bool now) {
    if (now && !changed) ++file->authors;
    if (!now && changed) --file->authors;
    changed = now;
  }
};

/// The files that have a handle, by node. Only Handles adds and removes them.
class OpenFiles {
 public:
  using Map = std::map<Id, std::shared_ptr<OpenFile>>;

  const Map& all() const REQUIRES(spool_lock) { return files_; }
  /// Null if it is not open.
  OpenFile* find(Id node) const REQUIRES(spool_lock);
  bool has_writer(Id node) const REQUIRES(spool_lock);
  /// Whether it has a writer, or the last one's seal is under way.
  bool is_unsealed(Id node) const REQUIRES(spool_lock);

  /// Those whose blob is only a copy of what is delivered, and may go.
  std::vector<Id> with_spare_copy(Transaction& tx) const REQUIRES(spool_lock);

  /// See ClosingFiles.
  std::map<Id, Id> closing() const REQUIRES(spool_lock);

  /// The node with what its open file knows better. ESTALE if it is gone.
  Result<Node> live_node(Transaction& tx, Id id) const REQUIRES(spool_lock);

 private:
  friend class Handles;
  Map files_ GUARDED_BY(spool_lock);
};

/// EBUSY while a `put` is on its way to the node.
Result<> check_not_being_put(Transaction& tx, const Node& node);

}  // namespace penstock::spool
