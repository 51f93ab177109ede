#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "base/fd.h"

struct fuse_session;

namespace penstock::fuse {

/// Serves a FUSE session with threads that take turns. One thread, the reader, reads and runs requests in the
/// kernel's order, so a close is seen before whatever the program does next, and short requests cost no
/// switch of threads. A request that will take long calls step_aside(), and another thread becomes the
/// reader.
class Server {
 public:
  /// `on_unmounted` is called if the session ends before stop().
  Server(fuse_session* session, Fd wakeup, std::function<void()> on_unmounted);
  ~Server() { stop(); }

  /// From within a request. Does nothing the second time.
  void step_aside();

  /// Interrupts the requests that wait, and returns when all threads have ended.
  void stop();
  bool stopping() const { return stopping_; }

 private:
  void work();
  bool await_request();

  fuse_session* const session_;
  const Fd wakeup_;
  const std::function<void()> on_unmounted_;
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  std::condition_variable vacancy_;
  std::thread::id reader_;
  size_t idle_ = 0;
  std::vector<std::thread> threads_;
};

}  // namespace penstock::fuse
