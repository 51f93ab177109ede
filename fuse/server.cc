#include "fuse/server.h"

#include <fuse_lowlevel.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <array>

#include "base/clock.h"
#include "base/thread_pool.h"
#include "base/units.h"
#include "fuse/request_buffer.h"

namespace penstock::fuse {
namespace {

/// Each may hold a request of 1 MiB. When all are busy with the disk, further requests wait in the kernel.
constexpr size_t kMostThreads = 128;
/// So many take turns under a few large writers. More are started only while the disk holds those up.
constexpr size_t kBusyThreads = 4;

/// `cp -r` waits for four answers for each small file, and asks again within microseconds of each. To sleep
/// in between and be woken takes longer than most answers, so the reader stays awake while such a run lasts.
class Pace {
 public:
  void note_request(size_t bytes) { is_brisk_ = bytes < kSmallBytes && steady_time() < next_expected_by_; }
  void note_answer() { next_expected_by_ = steady_time() + kLongestGap; }
  bool expects_request() const { return is_brisk_ && steady_time() < next_expected_by_; }

 private:
  static constexpr size_t kSmallBytes = 64 * kKiB;
  static constexpr Duration kLongestGap = std::chrono::microseconds(100);

  bool is_brisk_ = false;
  Instant next_expected_by_;
};

}  // namespace

Server::Server(fuse_session* session, Fd wakeup, std::function<void()> on_unmounted)
    : session_(session),
      wakeup_(std::move(wakeup)),
      on_unmounted_(std::move(on_unmounted)),
      waiting_room_([this] { ::eventfd_write(wakeup_.get(), 1); }) {
  // A blocking read could be ended only by a signal.
  const int device = fuse_session_fd(session_);
  ::fcntl(device, F_SETFL, ::fcntl(device, F_GETFL) | O_NONBLOCK);
  const Lock lock(mutex_);
  threads_.emplace_back([this] { work(); });
}

void Server::step_aside() {
  const Lock lock(mutex_);
  if (reader_ != std::this_thread::get_id()) return;
  reader_ = {};
  if (idle_ > 0) {
    vacancy_.notify_one();
  } else if (!stopping_ && threads_.size() < kMostThreads) {
    threads_.emplace_back([this] { work(); });
  }
}

void Server::end_waits() {
  waits_ended_ = true;
  waiting_room_.note_progress();
}

void Server::stop() {
  end_waits();
  std::vector<std::thread> threads;
  {
    const Lock lock(mutex_);
    stopping_ = true;
    threads.swap(threads_);
  }
  vacancy_.notify_all();
  ::eventfd_write(wakeup_.get(), 1);
  for (std::thread& thread : threads) thread.join();
  waiting_room_.dismiss_all();
}

bool Server::take_turn() {
  const std::thread::id self = std::this_thread::get_id();
  const Lock lock(mutex_);
  ++idle_;
  while (!stopping_ && reader_ != self && reader_ != std::thread::id()) vacancy_.wait(mutex_);
  --idle_;
  if (stopping_) return false;
  reader_ = self;
  return true;
}

bool Server::is_reader() {
  const Lock lock(mutex_);
  return reader_ == std::this_thread::get_id();
}

void Server::await_work() {
  const std::optional<Duration> pause = waiting_room_.time_to_next();
  const timespec timeout = to_timespec(std::chrono::nanoseconds(pause.value_or(Duration(0))).count());
  std::array<pollfd, 2> watched = {{{fuse_session_fd(session_), POLLIN, 0}, {wakeup_.get(), POLLIN, 0}}};
  ::ppoll(watched.data(), watched.size(), pause ? &timeout : nullptr, nullptr);
  eventfd_t count = 0;
  if (watched[1].revents != 0) ::eventfd_read(wakeup_.get(), &count);
}

void Server::work() {
  name_this_thread("fuse");
  const RequestBuffer buffer(started_threads_++ < kBusyThreads);
  fuse_buf request{.mem = buffer.start()};
  Pace pace;
  bool unmounted = false;
  while (!unmounted && take_turn()) {
    // One from the waiting room and one from the kernel, so that neither kind starves the other.
    const bool repeated = waiting_room_.run_next();
    if (repeated && !is_reader()) continue;
    const int received = fuse_session_receive_buf(session_, &request);
    if (received > 0) {
      pace.note_request(received);
      fuse_session_process_buf(session_, &request);
      pace.note_answer();
    } else if (received != -EAGAIN && received != -EINTR) {
      unmounted = true;
    } else if (pace.expects_request()) {
      std::this_thread::yield();
    } else if (!repeated) {
      await_work();
    }
  }
  if (unmounted && !stopping_ && on_unmounted_) on_unmounted_();
}

}  // namespace penstock::fuse
