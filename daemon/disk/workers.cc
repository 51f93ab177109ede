#include "disk/workers.h"

#include <pthread.h>

#include <algorithm>

#include "base/clock.h"
#include "base/result.h"

namespace penstock::disk {

clockid_t Workers::own_thread_clock() {
  clockid_t clock = Call::kNotStarted;
  CHECK(::pthread_getcpuclockid(::pthread_self(), &clock) == 0);
  return clock;
}

size_t Workers::tick() {
  size_t longest = 0;
  for (Call& call : *pending_) {
    const clockid_t clock = call.thread_clock;
    timespec used{};
    if (clock == Call::kNotStarted || ::clock_gettime(clock, &used) != 0) continue;
    call.ticks_asleep = to_ns(used) == call.used_ns ? call.ticks_asleep + 1 : 0;
    call.used_ns = to_ns(used);
    longest = std::max(longest, call.ticks_asleep);
  }
  return longest;
}

}  // namespace penstock::disk
