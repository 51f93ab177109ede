// Must not compile with Clang. The stage `alone` of .ci/run tries, to prove that lock rules are checked.

#include "base/mutex.h"

namespace penstock {

class Counter {
 public:
  int read_without_lock() { return count_; }
  void call_without_lock() { add(); }
  void call_with_lock() {
    const Lock lock(mutex_);
    reset();
  }

 private:
  void add() REQUIRES(mutex_);
  void reset() EXCLUDES(mutex_);

  Mutex mutex_;
  int count_ GUARDED_BY(mutex_) = 0;
};

}  // namespace penstock
