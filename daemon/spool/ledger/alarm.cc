#include "spool/ledger/alarm.h"

#include <algorithm>

namespace penstock::spool {

void Alarm::ring_within(Duration delay) {
  const Instant wanted = loop_.now() + delay;
  const Lock lock(mutex_);
  if (wanted >= time_) return;
  time_ = wanted;
  loop_.post([weak = std::weak_ptr(self_)] {
    if (const auto self = weak.lock()) (*self)->set_timer();
  });
}

void Alarm::set_timer() {
  const Lock lock(mutex_);
  if (time_ != Instant::max()) timer_.start(std::max(time_ - loop_.now(), Duration()));
}

void Alarm::ring() {
  {
    const Lock lock(mutex_);
    time_ = Instant::max();
  }
  if (callback_) callback_();
}

}  // namespace penstock::spool
