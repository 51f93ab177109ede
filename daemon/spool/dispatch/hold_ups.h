#pragma once

#include <optional>

#include "spool/dispatch/in_flight.h"
#include "spool/dispatch/sender_state.h"
#include "spool/ledger/transaction.h"
#include "spool/queue/queue.h"

namespace penstock::spool {

/// When somebody began to wait. A refusal from before then gets one more try before it counts.
struct WaitStart {
  Id id = 0;
  uint64_t retry = 0;  ///< From SenderState::ask_to_retry().
};

/// Why a step will not be done unless a person acts.
struct HoldUp {
  Error error;
  /// The blocked step that it is, or waits for. None if the peer refuses the link itself.
  std::optional<Step> blocker;
  /// The blocker is owed its further try, but sending is paused or the peer is out of reach.
  bool awaits_retry = false;
};

/// The one test for being stuck, for all who wait: `wait`, a delivering close, a read, `put` and `verify`.
class HoldUps {
 public:
  HoldUps(const SenderState& sender, const InFlight& in_flight) : sender_(sender), in_flight_(in_flight) {}

  /// None while the step can still advance. It starts the further try that a blocker is owed.
  std::optional<HoldUp> of(Transaction& tx, Blockers& blockers, const Step& step,
                           const WaitStart& start) const REQUIRES(spool_lock);

 private:
  const SenderState& sender_;
  const InFlight& in_flight_;
};

}  // namespace penstock::spool
