#include "base/thread_pool.h"

#include <sys/prctl.h>

#include <system_error>
#include <utility>

namespace penstock {

void name_this_thread(const std::string& name) { ::prctl(PR_SET_NAME, name.c_str()); }

ThreadPool::~ThreadPool() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::submit(Task task) {
  {
    const Lock lock(mutex_);
    tasks_.push_back(std::move(task));
    if (tasks_.size() > idle_ && threads_.size() < most_threads_ && !stopping_) {
      try {
        threads_.emplace_back([this] { work(); });
      } catch (const std::system_error&) {
        if (threads_.empty()) throw;  // Otherwise the task waits for one of those.
      }
    }
  }
  wake_.notify_one();
}

void ThreadPool::work() {
  name_this_thread(name_);
  Lock lock(mutex_);
  while (true) {
    ++idle_;
    while (!stopping_ && tasks_.empty()) wake_.wait(mutex_);
    --idle_;
    if (tasks_.empty()) return;
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    std::exchange(task, {})();
    lock.lock();
  }
}

}  // namespace penstock
