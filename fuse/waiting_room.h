#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/task.h"

namespace penstock::fuse {

/// The requests that wait, and when to run each again. It has no thread of its own. Thread-safe.
///
/// They are run in passes, oldest first. A pass follows progress, and comes now and then without any, for
/// deadlines and signals. Runs that end in more waiting earn a rest, so a crowd takes little time from the
/// rest of the mount, and a single request goes on at once.
class WaitingRoom {
 public:
  /// Runs a request again, and returns whether it has been answered.
  using Attempt = Callback<bool()>;

  /// `wake` is called when time_to_next() may have become shorter.
  explicit WaitingRoom(std::function<void()> wake) : wake_(std::move(wake)) {}

  /// `key` names the request for hurry().
  void add(const void* key, Attempt attempt);

  void note_progress();
  /// Gives a request a turn before all others.
  void hurry(const void* key);

  /// Runs one request if one is due, and returns whether it did.
  bool run_next();
  /// None if the room is empty.
  std::optional<Duration> time_to_next();

  /// Runs each request a last time. No other thread may be running one.
  void dismiss_all();

 private:
  struct Waiter {
    const void* key = nullptr;
    Attempt attempt;
  };
  using Line = std::map<uint64_t, Waiter>;

  Line::node_type take_due() REQUIRES(mutex_);
  Instant next_pass() const REQUIRES(mutex_);

  const std::function<void()> wake_;
  Mutex mutex_;
  Line line_ GUARDED_BY(mutex_);  ///< By order of arrival. A request is out of it while it runs.
  uint64_t arrivals_ GUARDED_BY(mutex_) = 0;
  std::vector<uint64_t> hurried_ GUARDED_BY(mutex_);
  /// The pass has yet to run the places in [pass_next_, pass_end_).
  uint64_t pass_next_ GUARDED_BY(mutex_) = 0;
  uint64_t pass_end_ GUARDED_BY(mutex_) = 0;
  Instant last_run_ GUARDED_BY(mutex_);
  Duration wasted_ GUARDED_BY(mutex_){};
  uint64_t progress_ GUARDED_BY(mutex_) = 0;
  uint64_t progress_at_pass_ GUARDED_BY(mutex_) = 0;
};

}  // namespace penstock::fuse
