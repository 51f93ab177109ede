#include "base/detached.h"

#include <deque>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/thread_pool.h"

namespace penstock {
namespace {

class DetachedThreads {
 public:
  Result<> run(Task task) {
    {
      const Lock lock(mutex_);
      if (tasks_.size() >= idle_) TRY(add_thread());
      tasks_.push_back(std::move(task));
    }
    wake_.notify_one();
    return {};
  }

 private:
  static constexpr std::chrono::seconds kLinger{2};

  Result<> add_thread() REQUIRES(mutex_) {
    try {
      std::thread([this] { work(); }).detach();
    } catch (const std::system_error& error) {
      return fail(EAGAIN, "cannot start a thread: {}. Raise the daemon's limit on tasks.", error.what());
    }
    ++idle_;
    return {};
  }

  /// Returns false if none has come in time.
  bool await_task() REQUIRES(mutex_) {
    const Instant deadline = steady_time() + kLinger;
    while (tasks_.empty()) {
      if (!wake_.wait_until(mutex_, deadline)) break;
    }
    return !tasks_.empty();
  }

  void work() {
    name_this_thread("detached");
    Lock lock(mutex_);
    while (await_task()) {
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

  Mutex mutex_;
  Condition wake_;
  std::deque<Task> tasks_ GUARDED_BY(mutex_);  ///< No more than there are idle threads.
  size_t idle_ GUARDED_BY(mutex_) = 0;
};

}  // namespace

Result<> run_detached(Task task) {
  static auto* const threads = new DetachedThreads();  // Never destroyed: they may outlast main().
  return threads->run(std::move(task));
}

void keep_for_ever(std::shared_ptr<void> thing) {
  static Mutex mutex;
  static auto* const kept = new std::vector<std::shared_ptr<void>>();
  const Lock lock(mutex);
  kept->push_back(std::move(thing));
}

}  // namespace penstock
