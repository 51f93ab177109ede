#include "spool/dispatch/hold_ups.h"

#include <utility>

namespace penstock::spool {

std::optional<HoldUp> HoldUps::of(Transaction& tx, Blockers& blockers, const Step& step,
                                  const WaitStart& start) const {
  std::optional<Step> blocker = blockers.of(tx, step);
  if (sender_.is_refused_since(start.retry) && !blocker) return HoldUp{{EIO, sender_.report().cause}};
  if (!blocker) return std::nullopt;
  if (sender_.is_refused_since(start.retry) || blocker->refused_at > start.id)
    return HoldUp{blocker->error, blocker};
  if (!in_flight_.postponed().contains(blocker->id)) Queue::hasten(tx, blocker->id);
  if (!sender_.is_paused() && !sender_.is_unreachable_since(start.retry)) return std::nullopt;
  return HoldUp{blocker->error, blocker, true};
}

}  // namespace penstock::spool
