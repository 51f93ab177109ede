#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "base/mutex.h"

namespace penstock::spool {

/// What lock rules call the lock of whichever spool the code is working on. No code works on two.
inline struct LOCK_RULE(capability("mutex")) SpoolLockName {
} spool_lock;

/// The one lock that a spool's parts share, and the place to wait for them. No call to the disk that can take
/// long, other than the ledger's own, is made under it, and long jobs give it up between their slices.
class SpoolMutex {
 public:
  void lock() ACQUIRES(spool_lock);
  void unlock() RELEASES(spool_lock);

  /// Ends a slice: whoever is waiting for the lock gets it before the caller goes on.
  void let_others_in() REQUIRES(spool_lock);

  /// Gives up the lock until a signal_progress() at which `is_worth_waking`, if there is one, says yes.
  /// Returns false if `deadline`, which is by steady_time(), comes first.
  bool await_progress(Instant deadline, const std::function<bool()>& is_worth_waking = {})
      REQUIRES(spool_lock);
  /// The same, until `is_so` says yes.
  bool await_that(Instant deadline, const std::function<bool()>& is_so) REQUIRES(spool_lock);
  /// For seals, answers from the destination and freed space.
  void signal_progress() REQUIRES(spool_lock);
  /// `listener` hears each signal, under the lock. It stands for the calls that wait without a thread.
  void set_listener(std::function<void()> listener) REQUIRES(spool_lock) { listener_ = std::move(listener); }

 private:
  struct Sleeper {
    const std::function<bool()>& is_worth_waking;
    Condition woken;
  };

  Mutex mutex_;
  std::atomic<size_t> contenders_ = 0;
  std::atomic<uint64_t> handovers_ = 0;
  std::vector<Sleeper*> sleepers_ GUARDED_BY(spool_lock);
  std::function<void()> listener_ GUARDED_BY(spool_lock);
};

/// Holds the spool's lock until the end of its scope, or until unlock().
class LOCK_RULE(scoped_lockable) SpoolLock {
 public:
  explicit SpoolLock(SpoolMutex& mutex) ACQUIRES(spool_lock) : lock_(mutex) {}
  ~SpoolLock() RELEASES() {}

  void lock() ACQUIRES() { lock_.lock(); }
  void unlock() RELEASES() { lock_.unlock(); }

 private:
  std::unique_lock<SpoolMutex> lock_;
};

}  // namespace penstock::spool
