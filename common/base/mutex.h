#pragma once

// A mutex whose rules Clang checks: clang.llvm.org/docs/ThreadSafetyAnalysis.html. Mark each member that it
// guards, and each function or lambda that needs it held.

#include <pthread.h>

#include <mutex>
#include <shared_mutex>

#include "base/clock.h"

#ifdef __clang__
#define LOCK_RULE(rule) __attribute__((rule))
#else
#define LOCK_RULE(rule)
#endif

#define GUARDED_BY(mutex) LOCK_RULE(guarded_by(mutex))
#define REQUIRES(...) LOCK_RULE(requires_capability(__VA_ARGS__))
#define EXCLUDES(...) LOCK_RULE(locks_excluded(__VA_ARGS__))
#define ACQUIRES(...) LOCK_RULE(acquire_capability(__VA_ARGS__))
#define RELEASES(...) LOCK_RULE(release_capability(__VA_ARGS__))

namespace penstock {

class LOCK_RULE(capability("mutex")) Mutex {
 public:
  void lock() ACQUIRES() { mutex_.lock(); }
  bool try_lock() LOCK_RULE(try_acquire_capability(true)) { return mutex_.try_lock(); }
  void unlock() RELEASES() { mutex_.unlock(); }

 private:
  friend class Condition;
  std::mutex mutex_;
};

/// Holds a mutex until the end of its scope, or until unlock().
class LOCK_RULE(scoped_lockable) Lock {
 public:
  explicit Lock(Mutex& mutex) ACQUIRES(mutex) : lock_(mutex) {}
  ~Lock() RELEASES() {}

  void lock() ACQUIRES() { lock_.lock(); }
  void unlock() RELEASES() { lock_.unlock(); }

 private:
  std::unique_lock<Mutex> lock_;
};

/// For many readers or one writer.
class LOCK_RULE(capability("mutex")) SharedMutex {
 private:
  friend class ReadLock;
  friend class WriteLock;
  std::shared_mutex mutex_;
};

class LOCK_RULE(scoped_lockable) ReadLock {
 public:
  explicit ReadLock(SharedMutex& mutex) LOCK_RULE(acquire_shared_capability(mutex)) : lock_(mutex.mutex_) {}
  ~ReadLock() RELEASES() {}

 private:
  std::shared_lock<std::shared_mutex> lock_;
};

class LOCK_RULE(scoped_lockable) WriteLock {
 public:
  explicit WriteLock(SharedMutex& mutex) ACQUIRES(mutex) : lock_(mutex.mutex_) {}
  ~WriteLock() RELEASES() {}

 private:
  std::lock_guard<std::shared_mutex> lock_;
};

/// A condition variable. A wait may end for no reason, so loop over it.
///
/// Built for a glibc before 2.30, std::condition_variable waits by the calendar, which can be set back. There
/// a far deadline also overflows, and the wait spins with its mutex held.
class Condition {
 public:
  Condition();
  Condition(const Condition&) = delete;
  Condition& operator=(const Condition&) = delete;
  ~Condition() { ::pthread_cond_destroy(&variable_); }

  void wait(Mutex& mutex) REQUIRES(mutex) { ::pthread_cond_wait(&variable_, mutex.mutex_.native_handle()); }
  /// Returns false once `deadline`, which is by steady_time(), has passed.
  bool wait_until(Mutex& mutex, Instant deadline) REQUIRES(mutex);

  void notify_one() { ::pthread_cond_signal(&variable_); }
  void notify_all() { ::pthread_cond_broadcast(&variable_); }

 private:
  pthread_cond_t variable_{};
};

}  // namespace penstock
