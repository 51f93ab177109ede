#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/mutex.h"
#include "base/runtime.h"
#include "base/units.h"
#include "spool/ledger/ids.h"
#include "spool/ledger/records.h"
#include "spool/store/blobs.h"

namespace penstock::spool {

/// Keeps small blobs together, since making, syncing and deleting a file costs far more than its few pages.
/// Thread-safe, and needs no lock.
///
/// A pack is the file `data/ID.pack`. Its first page is an index, so that it outlives a lost ledger: a magic
/// number, the time of its making, and for each of up to 255 blobs their id, offset and size, all in the
/// node's byte order. Blobs follow at page boundaries. Only the last blob of the newest pack can change, by
/// growing. One that is released leaves a hole, and the pack goes with the last.
class Packs {
 public:
  static constexpr uint64_t kMostBlobBytes = 128 * kKiB;

  struct Record {
    Id blob = 0;
    PackSlot slot;
    uint64_t size_bytes = 0;
  };

  struct Index {
    bool is_valid = false;  ///< If not, a power cut took it.
    int64_t made_ns = 0;
    std::vector<Record> records;
  };

  Packs(const Blobs& blobs, Ids& ids, const Runtime& runtime) : blobs_(blobs), ids_(ids), runtime_(runtime) {}

  static std::string name_of(Id pack);

  /// Adds `data` to a record, which gets its slot the first time. Returns false, and does nothing, if the
  /// record can no longer grow.
  Result<bool> append(Record& record, Bytes data) EXCLUDES(mutex_);
  /// For a record that the ledger has never heard of: frees it at once if it is the last.
  bool retract(const PackSlot& slot) EXCLUDES(mutex_);
  /// Frees records of one pack, and deletes that if it has no others.
  void release(Id pack, std::vector<Record> records) EXCLUDES(mutex_);

  /// For reading.
  Result<std::shared_ptr<const Fd>> open(Id pack) EXCLUDES(open_mutex_);
  /// Makes its blobs and its name durable.
  Result<> sync(Id pack) EXCLUDES(sync_mutex_);

  /// Calls `visit` for each pack on disk until it returns false.
  Result<> each_on_disk(const std::function<bool(Id)>& visit) const;
  Result<Index> read_index(Id pack) const;
  /// Puts a record back into an index that has lost it.
  Result<> relist(const Record& record) const;

 private:
  struct Newest {
    Id pack = 0;
    std::shared_ptr<const Fd> file;
    uint32_t records = 0;
    uint64_t end_bytes = 0;
  };

  Result<Fd> open_file(Id pack, int flags) const;
  Result<> begin_pack() REQUIRES(mutex_);
  bool is_last(const PackSlot& slot) const REQUIRES(mutex_);
  void cut_newest(uint64_t end_bytes) REQUIRES(mutex_);
  /// Whether it lists nothing. If so, nothing more will be added to it.
  bool close_if_empty(Id pack, int fd) REQUIRES(mutex_);

  const Blobs& blobs_;
  Ids& ids_;
  const Runtime& runtime_;
  Mutex mutex_;
  Newest newest_ GUARDED_BY(mutex_);
  Mutex open_mutex_;
  Id last_opened_ GUARDED_BY(open_mutex_) = 0;
  std::weak_ptr<const Fd> last_opened_file_ GUARDED_BY(open_mutex_);
  Mutex sync_mutex_;
  std::set<Id> unsyncable_ GUARDED_BY(sync_mutex_);
};

}  // namespace penstock::spool
