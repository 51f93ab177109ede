#pragma once

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

#include "base/fd.h"
#include "base/mutex.h"
#include "fuse/waiting_room.h"

struct fuse_session;

namespace penstock::fuse {

/// Serves a FUSE session with threads that take turns. One thread, the reader, reads and runs requests in the
/// kernel's order, so a close is seen before whatever the program does next, and short requests cost no
/// switch of threads. A request that will take long calls step_aside(), and another thread becomes the
/// reader. A request that waits for something else than the disk goes to the waiting room, and the reader
/// runs it again between the kernel's.
class Server {
 public:
  /// `wakeup` is an eventfd that does not block. `on_unmounted` is called if the session ends before stop().
  Server(fuse_session* session, Fd wakeup, std::function<void()> on_unmounted);
  ~Server() { stop(); }

  /// From within a request. Does nothing the second time.
  void step_aside();

  WaitingRoom& waiting_room() { return waiting_room_; }

  /// From now on requests are to fail rather than wait.
  void end_waits();
  bool waits_ended() const { return waits_ended_; }

  /// Returns when all threads have ended and every request that was read has its answer.
  void stop();

 private:
  void work();
  bool take_turn();
  bool is_reader();
  void await_work();

  fuse_session* const session_;
  const Fd wakeup_;
  const std::function<void()> on_unmounted_;
  WaitingRoom waiting_room_;
  std::atomic<bool> waits_ended_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<size_t> started_threads_ = 0;
  Mutex mutex_;
  Condition vacancy_;
  std::thread::id reader_ GUARDED_BY(mutex_);
  size_t idle_ GUARDED_BY(mutex_) = 0;
  std::vector<std::thread> threads_ GUARDED_BY(mutex_);
};

}  // namespace penstock::fuse
