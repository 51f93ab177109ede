#include "base/loop_thread.h"

#include <system_error>
#include <utility>

#include "base/thread_pool.h"

namespace penstock {

Result<std::unique_ptr<LoopThread>> LoopThread::start(std::unique_ptr<EventLoop>& loop, std::string name,
                                                      const NumaNodes& nodes) {
  std::unique_ptr<LoopThread> made(new LoopThread);
  try {
    made->thread_ = std::thread([&own = *loop, name = std::move(name), nodes] {
      name_this_thread(name);
      run_on(nodes);
      own.run();
    });
  } catch (const std::system_error& error) {
    return fail(EAGAIN, "cannot start a thread: {}. Raise the daemon's limit on tasks, or lower `workers`.",
                error.what());
  }
  made->loop_ = std::move(loop);
  return made;
}

void LoopThread::stop() {
  if (!thread_.joinable()) return;
  loop_->post([this] { loop_->stop(); });
  thread_.join();
}

}  // namespace penstock
