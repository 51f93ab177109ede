#pragma once

#include <deque>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "base/runtime.h"
#include "base/task.h"

namespace penstock {

/// Names the calling thread for `top` and `perf`. The kernel keeps 15 bytes.
void name_this_thread(const std::string& name);

/// Runs blocking work, in order of submission, on threads that are started as they are needed.
class ThreadPool final : public Executor {
 public:
  ThreadPool(std::string name, size_t most_threads) : name_(std::move(name)), most_threads_(most_threads) {}
  ~ThreadPool() override;

  void submit(Task task) override;

 private:
  void work();

  const std::string name_;
  const size_t most_threads_;
  Mutex mutex_;
  Condition wake_;
  std::deque<Task> tasks_ GUARDED_BY(mutex_);
  std::vector<std::thread> threads_ GUARDED_BY(mutex_);
  size_t idle_ GUARDED_BY(mutex_) = 0;
  bool stopping_ GUARDED_BY(mutex_) = false;
};

}  // namespace penstock
