#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <utility>

#include "base/event_loop.h"

namespace penstock {

/// Like Timer::start(0), for any thread: the callback runs on the loop some time after ring(), and once for
/// several rings. Destroy it on the loop's thread, when nobody rings any more; that cancels the call.
class Wakeup {
 public:
  Wakeup(EventLoop& loop, std::function<void()> callback)
      : loop_(loop), state_(std::make_shared<State>(std::move(callback))) {}

  void ring() {
    if (state_->is_due.exchange(true)) return;
    loop_.post([weak = std::weak_ptr(state_)] {
      const std::shared_ptr<State> state = weak.lock();
      if (!state) return;
      state->is_due = false;
      state->callback();
    });
  }

 private:
  struct State {
    explicit State(std::function<void()> given) : callback(std::move(given)) {}

    const std::function<void()> callback;
    std::atomic<bool> is_due = false;
  };

  EventLoop& loop_;
  const std::shared_ptr<State> state_;
};

}  // namespace penstock
