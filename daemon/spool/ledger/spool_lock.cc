#include "spool/ledger/spool_lock.h"

#include <thread>

namespace penstock::spool {

// The analysis is off in the three functions where `mutex_` stands in for `spool_lock`.

void SpoolMutex::lock() LOCK_RULE(no_thread_safety_analysis) {
  if (mutex_.try_lock()) return;
  ++contenders_;
  mutex_.lock();
  --contenders_;
  ++handovers_;
}

void SpoolMutex::unlock() LOCK_RULE(no_thread_safety_analysis) { mutex_.unlock(); }

bool SpoolMutex::await_progress(Instant deadline, const std::function<bool()>& is_worth_waking)
    LOCK_RULE(no_thread_safety_analysis) {
  if (steady_time() >= deadline) return false;
  Sleeper sleeper{is_worth_waking};
  sleepers_.push_back(&sleeper);
  const bool in_time = sleeper.woken.wait_until(mutex_, deadline);
  std::erase(sleepers_, &sleeper);
  return in_time;
}

bool SpoolMutex::await_that(Instant deadline, const std::function<bool()>& is_so) {
  while (!is_so()) {
    if (!await_progress(deadline, is_so)) return is_so();
  }
  return true;
}

// Unlocking is not enough: this thread would have the lock back before the other had woken.
void SpoolMutex::let_others_in() {
  if (contenders_ == 0) return;
  const uint64_t before = handovers_;
  unlock();
  while (handovers_ == before) std::this_thread::yield();
  lock();
}

void SpoolMutex::signal_progress() {
  for (Sleeper* const sleeper : sleepers_) {
    if (!sleeper->is_worth_waking || sleeper->is_worth_waking()) sleeper->woken.notify_one();
  }
  if (listener_) listener_();
}

}  // namespace penstock::spool
