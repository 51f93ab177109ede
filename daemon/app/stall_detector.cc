#include "app/stall_detector.h"

#include <unistd.h>

#include <chrono>
#include <tuple>
#include <utility>

#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"

namespace penstock {
namespace {

using namespace std::chrono_literals;

// How long each probe may take before the stall is shown.
/// An empty write touches no disk, so load does not slow it down.
constexpr Duration kWritePatience = 1s;
constexpr Duration kSyncPatience = 2s;
/// The ledger's checkpoint syncs under the lock.
constexpr Duration kLockPatience = 4s;
constexpr Duration kRoundPatience = 10s;

// How long a stall lasts before commands give up. Freezing for a snapshot takes a second or two.
constexpr Duration kLastingFreeze = 5s;
constexpr Duration kLastingWait = 30s;

/// By then the sync probe, which starts when the lock is overdue, is overdue too if the disk is the cause.
constexpr Duration kDeadlockPatience = 2 * kLockPatience;

}  // namespace

Result<std::unique_ptr<StallDetector>> StallDetector::open(const std::string& directory,
                                                           spool::Admin& admin) {
  Fd file = TRY(open_path(join_path(directory, "reserve"), O_WRONLY));
  return std::unique_ptr<StallDetector>(new StallDetector(directory, admin, std::move(file)));
}

// An error is an answer too, and the ledger reports those that matter. A write of no bytes waits for a frozen
// file system like any other, and changes nothing.
StallDetector::StallDetector(const std::string& directory, spool::Admin& admin, Fd file)
    : name_(printable(directory)),
      file_(std::move(file)),
      write_("probe-write", [this] { std::ignore = ::pwrite(file_.get(), "", 0, 0); }),
      sync_("probe-sync", [this] { std::ignore = ::fdatasync(file_.get()); }),
      lock_("probe-lock", [&admin] { admin.probe_lock(); }),
      round_("probe-round", [&admin] { admin.probe_round(); }) {}

void StallDetector::sample() {
  write_.start();
  lock_.start();
  round_.start();
  if (lock_is_stuck()) sync_.start();
}

std::optional<control::Stall> StallDetector::look(Duration fresh_for) {
  write_.start(fresh_for);
  lock_.start(fresh_for);
  write_.await(kWritePatience);
  lock_.await(is_frozen() ? kWritePatience : kLockPatience);
  return known();
}

bool StallDetector::is_frozen() const { return write_.out_for() >= kWritePatience; }

bool StallDetector::sync_hangs() const { return sync_.out_for() >= kSyncPatience; }

bool StallDetector::lock_is_stuck() const {
  return lock_.out_for() >= (is_frozen() ? kWritePatience : kLockPatience);
}

bool StallDetector::is_deadlocked() const {
  return lock_.out_for() >= kDeadlockPatience && !is_frozen() && !sync_hangs();
}

std::optional<control::Stall> StallDetector::known() const {
  if (is_frozen()) {
    return control::Stall{
        .cause =
            fmt::format("the spool {} takes no writes: its file system is frozen, or its disk hangs. Thaw it "
                        "with `fsfreeze --unfreeze`, or check the disk.",
                        name_),
        .bars_entry = true,
        .is_lasting = write_.out_for() >= kLastingFreeze};
  }
  const bool is_locked = lock_is_stuck();
  if (!is_locked && round_.out_for() < kRoundPatience) return std::nullopt;
  control::Stall stall{.bars_entry = is_locked,
                       .is_lasting = (is_locked ? lock_ : round_).out_for() >= kLastingWait};
  if (is_deadlocked()) {
    stall.cause = fmt::format(
        "the spool {} stays locked although its disk answers, so penstockd seems to be "
        "deadlocked. Restart it, unless its watchdog does; closed files are kept.",
        name_);
  } else if (is_locked && !sync_hangs()) {
    stall.cause =
        fmt::format("the spool {} is slow to answer. Check the load on this node and on that disk.", name_);
  } else {
    stall.cause = fmt::format(
        "the spool {} is waiting for a sync, so nothing is delivered: its disk hangs or is "
        "overloaded. Check that disk.",
        name_);
  }
  return stall;
}

}  // namespace penstock
