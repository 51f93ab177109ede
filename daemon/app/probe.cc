#include "app/probe.h"

#include <algorithm>
#include <chrono>

namespace penstock {
namespace {

/// After `kill -STOP` and `kill -CONT`, a call looks long overdue although it is about to return.
constexpr Duration kLastChance = std::chrono::milliseconds(20);

}  // namespace

void Probe::start(Duration fresh_for) {
  const Lock lock(mutex_);
  const Instant now = steady_time();
  if (out_since_ || now < last_start_ + fresh_for) return;
  out_since_ = now;
  last_start_ = now;
  thread_.submit([this] {
    call_();
    const Lock ending(mutex_);
    out_since_.reset();
    returned_.notify_all();
  });
}

void Probe::await(Duration patience) {
  const Lock lock(mutex_);
  if (!out_since_) return;
  const Instant since = *out_since_;
  const Instant deadline = std::max(since + patience, steady_time() + kLastChance);
  while (out_since_ == since && steady_time() < deadline) returned_.wait_until(mutex_, deadline);
}

Duration Probe::out_for() const {
  const Lock lock(mutex_);
  return out_since_ ? steady_time() - *out_since_ : Duration();
}

}  // namespace penstock
