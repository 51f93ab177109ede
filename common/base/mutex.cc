#include "base/mutex.h"

namespace penstock {

Condition::Condition() {
  pthread_condattr_t attributes;
  ::pthread_condattr_init(&attributes);
  ::pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  ::pthread_cond_init(&variable_, &attributes);
  ::pthread_condattr_destroy(&attributes);
}

bool Condition::wait_until(Mutex& mutex, Instant deadline) {
  const timespec until = to_timespec(std::chrono::nanoseconds(deadline.time_since_epoch()).count());
  return ::pthread_cond_timedwait(&variable_, mutex.mutex_.native_handle(), &until) == 0;
}

}  // namespace penstock
