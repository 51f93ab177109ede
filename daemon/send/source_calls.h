#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/event_loop.h"
#include "base/mutex.h"
#include "base/result.h"
#include "base/runtime.h"
#include "base/sparse.h"
#include "base/task.h"
#include "spool/api/types.h"

namespace penstock::send {

class Transfer;
class OperationTransfer;

/// Makes every system call on the source of a `put`, off the loop, and deals with those that do not return.
/// A source may lie on any file system, such as NFS whose server is down, and then no call on it can be
/// interrupted. It belongs to the sender's loop.
class SourceCalls {
 public:
  struct Call {
    std::shared_ptr<OperationTransfer> transfer;
    /// Runs on another thread, unless the transfer is over by then. Long work asks its argument at every
    /// step, which also shows that the source answers. May be empty.
    Callback<void(const GoOn&)> work;
    /// Runs on the loop when the whole batch has returned. May be empty.
    Task done;
  };

  struct Hooks {
    std::function<void(Transfer&)> enqueue;
    std::function<void()> wake;  ///< Calls have returned, or have become late.
    std::function<bool()> is_yielding;
  };

  /// After this long, others stop waiting for their turn behind a call.
  static constexpr Duration kLate = std::chrono::milliseconds(200);

  SourceCalls(EventLoop& loop, Hooks hooks);
  SourceCalls(const SourceCalls&) = delete;
  SourceCalls& operator=(const SourceCalls&) = delete;
  ~SourceCalls() { stop(); }

  /// Whether a put may make calls now. If not, it is postponed, or will be enqueued again.
  bool admit(OperationTransfer& transfer);
  /// Makes `calls`, which are for one file system, in order on one thread.
  void start(std::vector<Call> calls);
  /// The same for one call, which for a small file shares a thread with those of others.
  void start_soon(Call call);

  /// Waits a moment for the calls that are out, whose transfers must be over. Returns false if one has not
  /// returned: what it holds is then never released, so the send pool must not be destroyed.
  bool stop();

  /// Names the file systems that do not answer, or is empty. Any thread may call it.
  std::string problem() const;

 private:
  struct Batch {
    std::vector<Call> calls;
    uint64_t device = 0;
    Instant started;
    std::atomic<size_t> current = 0;
    std::atomic<Instant> last_answer;
    bool is_late = false;
    std::unique_ptr<Executor> thread;  ///< Its own, so that a call that hangs holds up no other batch.
  };
  using Batches = std::list<Batch>;

  /// What the threads share with the loop.
  struct Mailbox {
    Mutex mutex;
    Condition arrived;
    std::vector<Batches::iterator> returned GUARDED_BY(mutex);
    std::function<void()> notify GUARDED_BY(mutex);
  };

  /// A put that has been postponed waits twice as long the next time, so that a slow source gets through.
  struct Postponements {
    std::weak_ptr<const void> put;
    int count = 0;
  };

  static void run(Batch& batch, const Runtime& runtime);
  Result<> launch(Batches::iterator batch);
  bool is_in_call(const OperationTransfer& transfer) const;
  void collect();
  void review();
  void note_silent_devices();
  bool has_run_out_of_patience(const Batch& batch) const;
  void postpone(OperationTransfer& transfer);
  void release_waiting();

  EventLoop& loop_;
  const Hooks hooks_;
  const std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  const std::shared_ptr<bool> is_running_ = std::make_shared<bool>(true);
  Batches batches_;
  std::deque<std::unique_ptr<Executor>> idle_threads_;  ///< They take turns.
  std::map<uint64_t, std::vector<Call>> gathered_;      ///< By device.
  std::vector<std::shared_ptr<OperationTransfer>> waiting_;
  std::map<uint64_t, std::string> silent_;  ///< What to say of each device on which a call hangs.
  std::map<spool::Id, Postponements> postponed_;
  Timer gather_timer_;
  Timer review_timer_;
  Timer linger_timer_;
  mutable Mutex problem_mutex_;
  std::string problem_ GUARDED_BY(problem_mutex_);
};

}  // namespace penstock::send
