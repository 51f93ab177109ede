#include "spool/content/call_waiter.h"

namespace penstock::spool {
namespace {

/// How often a call that blocks its thread looks again, though no progress was signalled.
constexpr Duration kLookAgain = std::chrono::milliseconds(50);

}  // namespace

Result<> CallWaiter::await(Call& call, const std::function<Result<bool>(Transaction&)>& check) {
  const SpoolLock lock(ledger_.mutex());
  const std::optional<Duration>& timeout = options_.stall_timeout;
  std::optional<Patience> own;
  std::optional<Patience>& patience = call.can_park() ? call.bookmark.patience : own;
  while (!TRY(ledger_.transact_locked(check))) {
    const Instant now = ledger_.runtime().now();
    const uint64_t activity = in_flight_.activity();
    if (!patience || patience->activity != activity)
      patience = {activity, timeout ? now + *timeout : Instant::max()};
    if (now >= patience->deadline) {
      patience.reset();
      return fail(ETIMEDOUT, "nothing was delivered for {}", format_duration(timeout.value()));
    }
    TRY(pause(call));
  }
  return {};
}

Result<> CallWaiter::pause(Call& call) {
  SpoolMutex& mutex = ledger_.mutex();
  mutex.unlock();
  Result<> wanted = call.check_wanted();
  mutex.lock();
  if (!wanted) return wanted;
  if (call.can_park()) return fail(kNotYet, "it waits");
  call.step_aside();
  mutex.await_progress(steady_time() + kLookAgain);
  return {};
}

}  // namespace penstock::spool
