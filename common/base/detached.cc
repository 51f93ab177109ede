#include "base/detached.h"

#include <system_error>

#include "base/thread_pool.h"

namespace penstock {
namespace {

class DetachedThreads {
 public:
  Result<> run(Task task) {
    {
      const std::lock_guard lock(mutex_);
      if (tasks_.size() >= idle_) TRY(add_thread());
      tasks_.push_back(std::move(task));
    }
    wake_.notify_one();
    return {};
  }

 private:
  static constexpr std::chrono::seconds kLinger{2};

  Result<> add_thread() {
    try {
      std::thread([this] { work(); }).detach();
    } catch (const std::system_error& error) {
      return fail(EAGAIN, "cannot start a thread: {}. Raise the daemon's limit on tasks.", error.what());
    }
    ++idle_;
    return {};
  }

  void work() {
    name_this_thread("detached");
    std::unique_lock lock(mutex_);
    while (wake_.wait_for(lock, kLinger, [this] { return !tasks_.empty(); })) {
      Task task = std::move(tasks_.front());
      tasks_.pop_front();
      --idle_;
      lock.unlock();
      std::exchange(task, {})();
      lock.lock();
      ++idle_;
    }
    --idle_;
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Task> tasks_;  ///< No more than there are idle threads.
  size_t idle_ = 0;
};

}  // namespace

Result<> run_detached(Task task) {
  static auto* const threads = new DetachedThreads();  // Never destroyed: they may outlast main().
  return threads->run(std::move(task));
}

void keep_for_ever(std::shared_ptr<void> thing) {
  static std::mutex mutex;
  static auto* const kept = new std::vector<std::shared_ptr<void>>();
  const std::lock_guard lock(mutex);
  kept->push_back(std::move(thing));
}

}  // namespace penstock
