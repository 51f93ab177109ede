#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "base/file_hasher.h"
#include "spool/api/types.h"
#include "spool/queue/preconditions.h"

namespace penstock::spool {

class Fetch;

/// The version that is being written.
struct Draft {
  Id version = 0;
  Id blob = 0;
  uint64_t blob_bytes = 0;    ///< Space taken. The ledger learns it when the draft ends.
  uint64_t shared_bytes = 0;  ///< This much of the blob also belongs to sealed versions, and must not change.
  FileHasher hasher;
  Overwriting overwriting;
  bool in_order = true;          ///< Only appended to, so sealing reads nothing back.
  bool must_be_durable = false;  ///< It, or the undelivered version that it replaces, was synced.
  bool has_unsynced = true;
  std::string doubt;             ///< Why it will be held rather than sealed.
  std::optional<Error> failure;  ///< A change went wrong halfway: the hasher no longer matches the blob.
  bool previewed = false;
  uint64_t next_preview_block = 0;
};

/// What all handles on one regular file share.
struct OpenFile {
  explicit OpenFile(Id id) : node(id) {}
  const Id node;

  /// Orders access to the content. Take it before the spool's lock, never after. A parked call does not
  /// hold it, so it is held only for work on the spool's disk.
  std::mutex content;
  std::shared_ptr<const Fd> data;  ///< Of the version that the mount shows; null until it is needed.
  uint64_t data_bytes = 0;
  std::optional<Draft> draft;
  std::weak_ptr<Fetch> fetch;  ///< Lasts while a call waits for it.

  /// The threads that wait for the content lock.
  std::atomic<size_t> contenders = 0;

  /// The handles that have changed the file and have not been closed since.
  std::atomic<size_t> authors = 0;

  // The rest is under the spool's lock.
  size_t handles = 0;
  size_t writers = 0;
  Id closing_since = 0;    ///< From the last writer's release to the end of its seal.
  std::string unrecorded;  ///< Why that seal could not be recorded.
  /// Writes do not touch the ledger; they leave the file's size and time here.
  std::optional<uint64_t> size_bytes;
  std::optional<int64_t> modified_ns;
};

/// One open(2). Its fields are under the file's content lock.
struct Handle {
  std::shared_ptr<OpenFile> file;
  bool writable = false;
  bool changed = false;          ///< It created, truncated or wrote the file.
  bool wrote = false;            ///< Since it was opened, or last closed with delivery.
  std::optional<Error> failure;  ///< A handle that failed keeps failing.

  void set_changed(bool now) {
    if (now && !changed) ++file->authors;
    if (!now && changed) --file->authors;
    changed = now;
  }
};

}  // namespace penstock::spool
