#pragma once

#include <atomic>
#include <utility>
#include <vector>

#include "spool/api/options.h"
#include "spool/ledger/alarm.h"
#include "spool/ledger/spool_lock.h"
#include "spool/store/blobs.h"
#include "spool/store/packs.h"

namespace penstock::spool {

/// A blob that no version refers to any more.
struct Garbage {
  Id blob = 0;
  uint64_t bytes = 0;
  PackSlot slot;
};

/// The space that blobs take. Every byte is reserved before it is written, which is what makes the limit
/// hard.
class SpaceAccount {
 public:
  SpaceAccount(const Options& options, Blobs& blobs, Packs& packs, SpoolMutex& mutex, Alarm& dispatcher_alarm)
      : limit_bytes_(options.limit_bytes),
        blobs_(blobs),
        packs_(packs),
        mutex_(mutex),
        alarm_(dispatcher_alarm) {}

  /// 0 if there is none.
  uint64_t limit_bytes() const { return limit_bytes_; }
  /// It never waits for the spool's lock. What is reserved beyond a lower limit stays.
  void set_limit(uint64_t bytes);

  bool try_reserve(uint64_t bytes) REQUIRES(spool_lock);
  /// Corrects a reservation by what was really taken.
  void correct(uint64_t reserved_bytes, uint64_t taken_bytes) EXCLUDES(spool_lock);
  /// At a start: what the ledger's versions take.
  void open_with(uint64_t kept_bytes) REQUIRES(spool_lock) { used_bytes_ = kept_bytes + garbage_bytes_; }
  uint64_t used_bytes() const REQUIRES(spool_lock) { return used_bytes_; }
  /// How many have been granted.
  uint64_t reservations() const REQUIRES(spool_lock) { return reservations_; }
  uint64_t free_bytes() const REQUIRES(spool_lock);

  void add_garbage(Garbage garbage) REQUIRES(spool_lock);
  std::vector<Garbage> take_garbage() REQUIRES(spool_lock) { return std::exchange(garbage_, {}); }
  /// Only after a ledger sync that began after it was taken: until then a power cut can bring its version
  /// back.
  void delete_garbage(const std::vector<Garbage>& garbage) EXCLUDES(spool_lock);
  bool is_freeing() const REQUIRES(spool_lock) { return garbage_bytes_ > 0 || blobs_.is_reaping(); }

 private:
  std::atomic<uint64_t> limit_bytes_;
  Blobs& blobs_;
  Packs& packs_;
  SpoolMutex& mutex_;
  Alarm& alarm_;
  uint64_t used_bytes_ GUARDED_BY(spool_lock) = 0;
  uint64_t reservations_ GUARDED_BY(spool_lock) = 0;
  uint64_t disk_allowance_bytes_ GUARDED_BY(spool_lock) = 0;
  uint64_t garbage_bytes_ GUARDED_BY(spool_lock) = 0;
  std::vector<Garbage> garbage_ GUARDED_BY(spool_lock);
};

}  // namespace penstock::spool
