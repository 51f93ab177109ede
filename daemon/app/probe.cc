#include "app/probe.h"

namespace penstock {
namespace {

/// After `kill -STOP` and `kill -CONT`, a call looks long overdue although it is about to return.
constexpr Duration kLastChance = std::chrono::milliseconds(20);

}  // namespace

void Probe::start() {
  const std::lock_guard lock(mutex_);
  if (out_since_) return;
  out_since_ = steady_time();
  thread_.submit([this] {
    call_();
    const std::lock_guard ending(mutex_);
    out_since_.reset();
    returned_.notify_all();
  });
}

void Probe::await(Duration patience) {
  std::unique_lock lock(mutex_);
  if (!out_since_) return;
  const Instant since = *out_since_;
  returned_.wait_until(lock, std::max(since + patience, steady_time() + kLastChance),
                       [&] { return out_since_ != since; });
}

Duration Probe::out_for() const {
  const std::lock_guard lock(mutex_);
  return out_since_ ? steady_time() - *out_since_ : Duration();
}

}  // namespace penstock
