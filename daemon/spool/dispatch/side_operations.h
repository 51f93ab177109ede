#pragma once

#include <functional>
#include <map>
#include <vector>

#include "spool/dispatch/sender_mailbox.h"
#include "spool/ledger/ledger.h"

namespace penstock::spool {

/// The operations that change no name, and so pass the queue by: fetches, batches, drops and releases.
/// Nothing of them is stored. Whoever posts them bounds their number.
class SideOperations {
 public:
  /// Called by the dispatcher with the spool's lock, and outside any transaction.
  using Done = std::function<void(const Outcome&)>;

  SideOperations(Ledger& ledger, Alarm& dispatcher_alarm) : ledger_(ledger), alarm_(dispatcher_alarm) {}

  /// Gives the operation its id. It waits for a link until it is cancelled through the result.
  std::shared_ptr<Progress> post(Handoff handoff, Done done) REQUIRES(spool_lock);
  bool empty() const REQUIRES(spool_lock) { return callbacks_.empty(); }

  // For the dispatcher.
  std::vector<Handoff> take(bool is_connected) REQUIRES(spool_lock);
  /// Whether the ledger must be durable before it is sent.
  static bool needs_sync(const Handoff& handoff) {
    return handoff.operation.kept && handoff.operation.kind != OperationKind::fetch;
  }
  /// Returns false if it is the answer to something else.
  bool apply(const Answer& answer) REQUIRES(spool_lock);

 private:
  Ledger& ledger_;
  Alarm& alarm_;
  std::vector<Handoff> waiting_ GUARDED_BY(spool_lock);
  std::map<Id, Done> callbacks_ GUARDED_BY(spool_lock);
};

}  // namespace penstock::spool
