#pragma once

#include <utility>
#include <vector>

#include "base/event_loop.h"
#include "base/mutex.h"
#include "base/task.h"
#include "base/wakeup.h"

namespace penstock {

/// Like EventLoop::post(), for tasks that own what must not outlive somebody else than the loop: those that
/// have not run are destroyed with the mailbox. Any thread may post.
class Mailbox {
 public:
  explicit Mailbox(EventLoop& loop) : arrived_(loop, [this] { run(); }) {}

  void post(Task task) {
    {
      const Lock lock(mutex_);
      tasks_.push_back(std::move(task));
    }
    arrived_.ring();
  }

  /// Destroys the tasks that have not run.
  void clear() { take(); }

 private:
  std::vector<Task> take() {
    const Lock lock(mutex_);
    return std::exchange(tasks_, {});
  }
  void run() {
    for (Task& task : take()) std::exchange(task, {})();
  }

  Mutex mutex_;
  std::vector<Task> tasks_ GUARDED_BY(mutex_);
  Wakeup arrived_;
};

}  // namespace penstock
