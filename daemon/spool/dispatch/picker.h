#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "spool/api/options.h"
#include "spool/dispatch/fences.h"
#include "spool/dispatch/in_flight.h"
#include "spool/dispatch/remote_calls.h"
#include "spool/dispatch/rounds.h"
#include "spool/dispatch/sender_mailbox.h"
#include "spool/dispatch/sender_state.h"
#include "spool/dispatch/streams.h"
#include "spool/ledger/transaction.h"
#include "spool/names/tree.h"

namespace penstock::spool {

/// Chooses the steps that go to the sender next, and turns them into operations.
class Picker {
 public:
  /// What has been marked as in flight.
  struct Picked {
    std::vector<Handoff> handoffs;
    std::vector<Answer> answers;  ///< For the steps that cannot be sent to this peer.
  };

  /// For a step whose version has a joint: has that filled, and tells why the step cannot go meanwhile.
  using AwaitJoint = std::function<Outcome(const Step&)>;

  Picker(const Options& options, const Tree& tree, const SenderState& sender, const Rounds& rounds,
         InFlight& in_flight, const RemoteCalls& calls, Fences& fences, Streams& streams,
         AwaitJoint await_joint)
      : options_(options),
        tree_(tree),
        sender_(sender),
        rounds_(rounds),
        in_flight_(in_flight),
        calls_(calls),
        fences_(fences),
        streams_(streams),
        await_joint_(std::move(await_joint)) {}

  /// Adds to `picked` after the commit. Returns whether another slice may find more.
  bool pick(Transaction& tx, Picked& picked) REQUIRES(spool_lock);

 private:
  size_t pick_lane(Transaction& tx, Lane lane, size_t most, Picked& picked) REQUIRES(spool_lock);
  std::vector<Step> next_steps(Transaction& tx, Lane lane, size_t room) REQUIRES(spool_lock);
  std::optional<Outcome> outcome_without_sending(Transaction& tx, const Step& step) const
      REQUIRES(spool_lock);
  SumKinds wanted_sums(const Step& step) const REQUIRES(spool_lock);
  Handoff handoff_for(Transaction& tx, const Step& step) REQUIRES(spool_lock);

  const Options& options_;
  const Tree& tree_;
  const SenderState& sender_;
  const Rounds& rounds_;
  InFlight& in_flight_;
  const RemoteCalls& calls_;
  Fences& fences_;
  Streams& streams_;
  const AwaitJoint await_joint_;
};

}  // namespace penstock::spool
