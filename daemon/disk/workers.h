#pragma once

#include <atomic>
#include <cstdint>
#include <ctime>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "base/event_loop.h"
#include "base/runtime.h"
#include "base/task.h"

namespace penstock::disk {

/// Runs blocking calls for an event loop, on an executor of its runtime. It belongs to the thread of that
/// loop.
class Workers {
 public:
  Workers(EventLoop& loop, std::string name, size_t most_threads)
      : loop_(loop), threads_(loop.runtime().make_executor(std::move(name), most_threads)) {}

  /// Calls `work` on some thread, then `done` with its result on the loop, unless this object is gone by
  /// then. `work` is destroyed on that other thread. `done` is only ever destroyed on the loop's, so it is
  /// the one to own a Buffer.
  template <class Work, class Done>
  void run(Work work, Done done) {
    using Value = std::invoke_result_t<Work&>;
    const auto call = pending_->emplace(pending_->end());
    auto value = std::make_shared<std::optional<Value>>();
    call->finish = [value, done = std::move(done)]() mutable { done(std::move(**value)); };
    threads_->submit([this, call, value = std::move(value), work = std::optional(std::move(work))]() mutable {
      call->thread_clock = own_thread_clock();
      value->emplace((*work)());
      work.reset();
      value.reset();
      loop_.post([call, weak = std::weak_ptr(pending_)] {
        const auto pending = weak.lock();
        if (!pending) return;
        const Task finish = std::move(call->finish);
        pending->erase(call);
        finish();
      });
    });
  }

  bool idle() const { return pending_->empty(); }

  /// Call it at a steady pace. Returns through how many ticks in a row some call has slept. A call that
  /// hashes a huge file keeps using the processor, while one that waits for a frozen file system uses none.
  size_t tick();

 private:
  struct Call {
    static constexpr clockid_t kNotStarted = CLOCK_REALTIME;

    Task finish;
    std::atomic<clockid_t> thread_clock = kNotStarted;
    int64_t used_ns = 0;  ///< By that clock, at the last tick.
    size_t ticks_asleep = 0;
  };

  static clockid_t own_thread_clock();

  EventLoop& loop_;
  const std::shared_ptr<std::list<Call>> pending_ = std::make_shared<std::list<Call>>();
  /// Last, so that the threads end before the callbacks are dropped.
  const std::unique_ptr<Executor> threads_;
};

}  // namespace penstock::disk
