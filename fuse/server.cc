#include "fuse/server.h"

#include <fuse_lowlevel.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <array>
#include <cstdlib>

#include "base/thread_pool.h"

namespace penstock::fuse {
namespace {

/// Each may hold a request of 1 MiB. When all are waiting, further requests wait in the kernel.
constexpr size_t kMostThreads = 128;

}  // namespace

Server::Server(fuse_session* session, Fd wakeup, std::function<void()> on_unmounted)
    : session_(session), wakeup_(std::move(wakeup)), on_unmounted_(std::move(on_unmounted)) {
  // A blocking read could be ended only by a signal.
  const int device = fuse_session_fd(session_);
  ::fcntl(device, F_SETFL, ::fcntl(device, F_GETFL) | O_NONBLOCK);
  const std::lock_guard lock(mutex_);
  threads_.emplace_back([this] { work(); });
}

void Server::step_aside() {
  const std::lock_guard lock(mutex_);
  if (reader_ != std::this_thread::get_id()) return;
  reader_ = {};
  if (idle_ > 0) {
    vacancy_.notify_one();
  } else if (!stopping_ && threads_.size() < kMostThreads) {
    threads_.emplace_back([this] { work(); });
  }
}

void Server::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  vacancy_.notify_all();
  ::eventfd_write(wakeup_.get(), 1);
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
}

bool Server::await_request() {
  std::array<pollfd, 2> watched = {{{fuse_session_fd(session_), POLLIN, 0}, {wakeup_.get(), POLLIN, 0}}};
  ::poll(watched.data(), watched.size(), -1);
  return !stopping_;
}

void Server::work() {
  name_this_thread("fuse");
  const std::thread::id self = std::this_thread::get_id();
  fuse_buf request{};
  bool unmounted = false;
  while (!unmounted) {
    {
      std::unique_lock lock(mutex_);
      ++idle_;
      vacancy_.wait(lock, [&] { return stopping_ || reader_ == self || reader_ == std::thread::id(); });
      --idle_;
      if (stopping_) break;
      reader_ = self;
    }
    int received = fuse_session_receive_buf(session_, &request);
    while ((received == -EAGAIN || received == -EINTR) && await_request()) {
      received = fuse_session_receive_buf(session_, &request);
    }
    if (received > 0) fuse_session_process_buf(session_, &request);
    unmounted = received <= 0;
  }
  std::free(request.mem);
  if (unmounted && !stopping_ && on_unmounted_) on_unmounted_();
}

}  // namespace penstock::fuse
