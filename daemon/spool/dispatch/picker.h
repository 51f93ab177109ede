#pragma once

#include <optional>
#include <vector>

#include "spool/api/options.h"
#include "spool/dispatch/fences.h"
#include "spool/dispatch/in_flight.h"
#include "spool/dispatch/remote_calls.h"
#include "spool/dispatch/rounds.h"
#include "spool/dispatch/sender_mailbox.h"
#include "spool/dispatch/sender_state.h"
#include "spool/ledger/transaction.h"

namespace penstock::spool {

/// Chooses the steps that go to the sender next, and turns them into operations.
class Picker {
 public:
  /// What has been marked as in flight.
  struct Picked {
    std::vector<Handoff> handoffs;
    std::vector<Answer> answers;  ///< For the steps that cannot be sent to this peer.
  };

  Picker(const Options& options, const SenderState& sender, const Rounds& rounds, InFlight& in_flight,
         const RemoteCalls& calls, Fences& fences)
      : options_(options),
        sender_(sender),
        rounds_(rounds),
        in_flight_(in_flight),
        calls_(calls),
        fences_(fences) {}

  /// Adds to `picked` after the commit. Returns whether another slice may find more.
  bool pick(Transaction& tx, Picked& picked) REQUIRES(spool_lock);

 private:
  size_t pick_lane(Transaction& tx, Lane lane, size_t most, Picked& picked) REQUIRES(spool_lock);
  std::vector<Step> next_steps(Transaction& tx, Lane lane, size_t room) REQUIRES(spool_lock);
  std::optional<Outcome> outcome_without_sending(const Step& step) const REQUIRES(spool_lock);
  Handoff handoff_for(Transaction& tx, const Step& step) REQUIRES(spool_lock);

  const Options& options_;
  const SenderState& sender_;
  const Rounds& rounds_;
  InFlight& in_flight_;
  const RemoteCalls& calls_;
  Fences& fences_;
};

}  // namespace penstock::spool
