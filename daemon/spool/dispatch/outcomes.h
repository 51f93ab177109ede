#pragma once

#include "spool/api/outbox.h"
#include "spool/dispatch/in_flight.h"
#include "spool/dispatch/remote_calls.h"
#include "spool/dispatch/sender_state.h"
#include "spool/names/tree.h"
#include "spool/queue/disposal.h"
#include "spool/queue/removed_names.h"
#include "spool/queue/withdrawal.h"

namespace penstock::spool {

/// What the sender's answers do to the spool.
class Outcomes {
 public:
  Outcomes(Tree& tree, Withdrawal& withdrawal, Disposal& disposal, RemovedNames& removed,
           const SenderState& sender, InFlight& in_flight, RemoteCalls& calls)
      : tree_(tree),
        withdrawal_(withdrawal),
        disposal_(disposal),
        removed_(removed),
        sender_(sender),
        in_flight_(in_flight),
        calls_(calls) {}

  /// For a step that was in flight. Only `done` ever makes a file delivered.
  void apply(Transaction& tx, Id step_id, const Outcome& outcome) REQUIRES(spool_lock);

  /// Notes that a step was in flight and got no answer, so that it may have been done, or may yet be.
  static void record_silence(Transaction& tx, const Step& step);

 private:
  void refuse(Transaction& tx, Step step, const Outcome& outcome);
  bool was_renamed_since(Transaction& tx, const Step& step);

  Tree& tree_;
  Withdrawal& withdrawal_;
  Disposal& disposal_;
  RemovedNames& removed_;
  const SenderState& sender_;
  InFlight& in_flight_;
  RemoteCalls& calls_;
};

}  // namespace penstock::spool
