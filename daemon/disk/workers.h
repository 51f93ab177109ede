#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/event_loop.h"
#include "base/thread_pool.h"

namespace penstock::disk {

/// Runs blocking calls for an event loop. It belongs to the thread of that loop.
class Workers {
 public:
  Workers(EventLoop& loop, std::string name, size_t most_threads)
      : loop_(loop), threads_(std::move(name), most_threads) {}

  /// Calls `work` on some thread, then `done` with its result on the loop, unless this object is gone by
  /// then. `work` is destroyed on that other thread. `done` is only ever destroyed on the loop's, so it is
  /// the one to own a Buffer.
  template <class Work, class Done>
  void run(Work work, Done done) {
    using Value = std::invoke_result_t<Work&>;
    const auto entry = pending_->emplace(pending_->end());
    auto value = std::make_shared<std::optional<Value>>();
    *entry = [value, done = std::move(done)]() mutable { done(std::move(**value)); };
    threads_.submit([this, entry, value = std::move(value), work = std::optional(std::move(work))]() mutable {
      value->emplace((*work)());
      work.reset();
      value.reset();
      loop_.post([entry, weak = std::weak_ptr(pending_)] {
        const auto pending = weak.lock();
        if (!pending) return;
        const Task finish = std::move(*entry);
        pending->erase(entry);
        finish();
      });
    });
  }

  bool idle() const { return pending_->empty(); }

 private:
  EventLoop& loop_;
  const std::shared_ptr<std::list<Task>> pending_ = std::make_shared<std::list<Task>>();
  ThreadPool threads_;  ///< Last, so that the threads end before the callbacks are dropped.
};

}  // namespace penstock::disk
