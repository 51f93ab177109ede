#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/attributes.h"
#include "base/clock.h"
#include "base/result.h"

namespace penstock::spool {

class DeliveryWait;
struct Fetch;
struct Handle;
struct Looks;

/// The code, which is no errno, of a call that has to wait and can be parked. Such a call holds no lock.
/// Repeat it later with the same Call and arguments, and give it to Files::end_call() after its last run.
constexpr int kNotYet = -1;

template <class T>
bool must_wait(const Result<T>& result) {
  return !result && result.error().code == kNotYet;
}

/// When a wait gives up, unless delivery advances first.
struct Patience {
  uint64_t activity = 0;
  Instant deadline;
};

/// How far a parked call has got. Only the spool changes it.
struct Bookmark {
  std::optional<Patience> patience;
  Handle* handle = nullptr;  ///< One that the call opened and has not handed out yet.
  std::vector<std::shared_ptr<Fetch>> fetches;
  bool tried_rescue = false;  ///< Of the open file whose name it removes.
  bool delivering = false;    ///< A close that has only the delivery left to do.
  std::shared_ptr<DeliveryWait> delivery;
  std::shared_ptr<Looks> looks;
};

/// One request from a program to the mount.
class Call {
 public:
  virtual ~Call() = default;

  virtual User user() const = 0;
  virtual uint32_t umask() const { return 0; }
  /// For a write: whether its descriptor has O_APPEND now. fdopen(fd, "a") sets that after the open.
  bool appends = false;
  /// For a call that makes a name: nobody has seen that the destination lacks it.
  bool is_blind = false;
  /// 0 if it cannot be told.
  virtual pid_t thread() const { return 0; }

  /// The spool is about to work for long: let another thread serve the requests that follow.
  /// Until then requests run one at a time, in the kernel's order.
  virtual void step_aside() = 0;

  /// Whether a wait may go on. EINTR, with a message such as "was killed by signal 9", only if the program
  /// will not live to see it; any other error if the mount is going away. Called without the spool's lock.
  virtual Result<> check_wanted() { return {}; }

  /// Whether it waits by failing with kNotYet. If not, it blocks its thread.
  virtual bool can_park() const { return false; }
  /// For one that can: has it repeated soon. Any thread may call the result, for as long as the mount is
  /// served.
  virtual std::function<void()> waker() const { return {}; }

  Bookmark bookmark;
};

}  // namespace penstock::spool
