#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/fd.h"
#include "base/mutex.h"
#include "base/result.h"
#include "base/runtime.h"
#include "base/task.h"

namespace penstock {

class Timer;
class Watch;

/// Runs descriptor events, timers and posted tasks on one thread, and sleeps when there are none.
/// Only post() and stop() may be called from other threads. A callback may destroy any Timer or Watch,
/// its own included; the loop must outlive them all.
class EventLoop {
 public:
  static Result<std::unique_ptr<EventLoop>> create(Runtime& runtime = system_runtime());

  Runtime& runtime() const { return runtime_; }
  Instant now() const { return runtime_.now(); }

  /// Runs `task` on the loop's thread, after all tasks posted before it.
  void post(Task task);

  void run();
  /// Handles what is ready, waiting at most `longest` for something to be.
  void run_once(Duration longest);
  void stop();

 private:
  friend class Timer;
  friend class Watch;
  using TimerKey = std::pair<Instant, uint64_t>;

  EventLoop(Runtime& runtime, Fd epoll, Fd wakeup);
  void run_timers();
  void run_posted();

  Runtime& runtime_;
  Fd epoll_;
  Fd wakeup_;
  uint64_t next_key_ = 1;
  std::map<TimerKey, Timer*> timers_;
  std::unordered_map<uint64_t, Watch*> watches_;
  std::atomic<bool> stopped_ = false;
  Mutex posted_mutex_;
  std::vector<Task> posted_ GUARDED_BY(posted_mutex_);
};

/// Calls back once for each start(). Destroying it cancels the call, so start(0) is the safe way for an
/// object to defer its own work.
class Timer {
 public:
  Timer(EventLoop& loop, std::function<void()> callback) : loop_(loop), callback_(std::move(callback)) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { cancel(); }

  /// Replaces any earlier deadline.
  void start(Duration delay);
  void cancel();
  bool running() const { return key_.has_value(); }

 private:
  friend class EventLoop;
  EventLoop& loop_;
  std::function<void()> callback_;
  std::optional<EventLoop::TimerKey> key_;
};

/// Calls back with the epoll events of a descriptor, level-triggered. Destroy it before the descriptor
/// closes.
class Watch {
 public:
  using Handler = std::function<void(uint32_t events)>;

  static Result<std::unique_ptr<Watch>> create(EventLoop& loop, int fd, uint32_t events, Handler handler);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  void set_events(uint32_t events);

 private:
  friend class EventLoop;
  Watch(EventLoop& loop, int fd, uint32_t events, Handler handler);
  bool control(int operation) const;

  EventLoop& loop_;
  int fd_;
  uint32_t events_;
  uint64_t key_;
  Handler handler_;
};

}  // namespace penstock
