#pragma once

#include <memory>
#include <string>
#include <thread>

#include "base/event_loop.h"
#include "base/numa.h"
#include "base/result.h"
#include "base/task.h"

namespace penstock {

/// An event loop on a thread of its own. Destruction runs the tasks that have been posted, and ends the
/// thread: so post one that destroys whatever belongs to the loop.
class LoopThread {
 public:
  /// Takes `loop`, unless it fails.
  static Result<std::unique_ptr<LoopThread>> start(std::unique_ptr<EventLoop>& loop, std::string name,
                                                   const NumaNodes& nodes);
  LoopThread(const LoopThread&) = delete;
  LoopThread& operator=(const LoopThread&) = delete;
  ~LoopThread() { stop(); }
  /// Runs the posted tasks and ends the thread, but keeps the loop.
  void stop();

  EventLoop& loop() const { return *loop_; }

 private:
  LoopThread() = default;

  std::unique_ptr<EventLoop> loop_;
  std::thread thread_;
};

}  // namespace penstock
