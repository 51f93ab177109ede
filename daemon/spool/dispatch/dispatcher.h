#pragma once

#include <functional>
#include <string>
#include <vector>

#include "spool/api/options.h"
#include "spool/dispatch/fences.h"
#include "spool/dispatch/kept_files.h"
#include "spool/dispatch/outcomes.h"
#include "spool/dispatch/picker.h"
#include "spool/dispatch/rounds.h"
#include "spool/dispatch/sender_mailbox.h"
#include "spool/ledger/ledger.h"
#include "spool/order/barriers.h"
#include "spool/order/removal_order.h"
#include "spool/store/space_account.h"

namespace penstock::spool {

/// Moves the queue, on the loop of its alarm. Each round applies the sender's answers, enqueues the names
/// that have settled, opens barriers, picks the steps that are ready, and then syncs the ledger once before
/// any of it takes effect.
///
/// That one sync gives three promises: a step is durable before it is sent; it is sent only after the end of
/// those it depends on is durable; and a blob is deleted only after its receipt or successor is durable.
class Dispatcher {
 public:
  struct Parts {
    const Options& options;
    Alarm& alarm;
    LedgerFile& ledger_file;
    Ledger& ledger;
    Tree& tree;
    Planner& planner;
    RemovedNames& removed;
    Barriers& barriers;
    RemovalOrder& removals;
    /// While this holds, not all that a barrier must wait for can be found.
    std::function<bool()> is_rescheduling;
    SpaceAccount& account;
    Rounds& rounds;
    SenderState& sender;
    InFlight& in_flight;
    RemoteCalls& calls;
    SideOperations& side;
    Streams& streams;
    KeptFiles& kept_files;
    Picker::AwaitJoint await_joint;
    Outcomes& outcomes;
    SenderMailbox& mailbox;
  };

  explicit Dispatcher(const Parts& parts);
  /// Runs a last round, which picks nothing.
  ~Dispatcher();

  void run_round() EXCLUDES(spool_lock);

 private:
  Result<> advance();
  Result<> apply_mail();
  Result<> apply_answers(size_t count);
  Result<> apply_last_answer();
  Result<> record_peer(const SenderMailbox::Mail& mail);
  void ripen(Transaction& tx) REQUIRES(spool_lock);
  bool advance_barriers(Transaction& tx) REQUIRES(spool_lock);
  void forget_cancellations(Transaction& tx);
  bool plan_next_round(Transaction& tx) REQUIRES(spool_lock);
  Result<> sync_and_act(bool wants_link);

  const Parts parts_;
  Fences fences_;
  Picker picker_;
  std::string writer_id_;  ///< As the ledger has it.
  // These outlive a round that fails.
  Picker::Picked picked_;
  std::vector<Handoff> side_handoffs_;
  std::vector<Answer> answers_;
  bool has_applied_answers_ = false;
  Instant last_sync_;
  Due next_forgetting_ = 0;
  bool is_stopping_ = false;
};

}  // namespace penstock::spool
