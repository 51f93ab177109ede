#pragma once

#include <functional>
#include <memory>

#include "base/event_loop.h"
#include "base/mutex.h"

namespace penstock::spool {

/// Calls back on a loop at the earliest time that anybody asked for. Only ring_within() may be called from
/// other threads while the loop runs.
class Alarm {
 public:
  explicit Alarm(EventLoop& loop) : loop_(loop), timer_(loop, [this] { ring(); }) {}

  void on_ring(std::function<void()> callback) { callback_ = std::move(callback); }
  void ring_within(Duration delay) EXCLUDES(mutex_);
  void ring_now() { ring_within({}); }

 private:
  void set_timer() EXCLUDES(mutex_);
  void ring() EXCLUDES(mutex_);

  EventLoop& loop_;
  Timer timer_;
  std::function<void()> callback_;
  const std::shared_ptr<Alarm*> self_ = std::make_shared<Alarm*>(this);  ///< Posted tasks may outlive it.
  Mutex mutex_;
  Instant time_ GUARDED_BY(mutex_) = Instant::max();
};

}  // namespace penstock::spool
