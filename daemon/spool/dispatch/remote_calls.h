#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "spool/api/outbox.h"
#include "spool/dispatch/in_flight.h"
#include "spool/ledger/transaction.h"
#include "spool/names/kernel_view.h"
#include "spool/queue/disposal.h"

namespace penstock::spool {

/// A step that somebody waits for: a verification, a check, a put, or the keeping of an open file. It ends
/// with its first answer.
struct RemoteCall {
  Id step = 0;
  Content content;
  PutTerms terms;
  SumKinds wanted_sums;  ///< For a verification.
  std::shared_ptr<Progress> progress = std::make_shared<Progress>();
  /// Set once the step has left the queue and that is durable.
  std::optional<Outcome> outcome GUARDED_BY(spool_lock);
};

class RemoteCalls {
 public:
  RemoteCalls(Disposal& disposal, KernelView& kernel, InFlight& in_flight)
      : disposal_(disposal), kernel_(kernel), in_flight_(in_flight) {}

  void start(Transaction& tx, Step step, const std::shared_ptr<RemoteCall>& call);
  const RemoteCall& at(Id step) const REQUIRES(spool_lock) { return *running_.at(step); }

  /// Takes its step out of the queue. The caller learns the outcome through announce().
  void end(Transaction& tx, const Step& step, const Outcome& outcome);
  /// For one that nobody waits for any more: ends it at once, or when the sender gives it back.
  void abandon(Transaction& tx, Id step_id) REQUIRES(spool_lock);

  using Ended = std::vector<std::pair<std::shared_ptr<RemoteCall>, Outcome>>;
  /// Take them before a ledger sync, and announce them after it.
  Ended take_ended() REQUIRES(spool_lock) { return std::exchange(ended_, {}); }
  static void announce(Ended ended) REQUIRES(spool_lock);

 private:
  void complete_put(Transaction& tx, const Step& step, const Checksum& checksum);

  Disposal& disposal_;
  KernelView& kernel_;
  InFlight& in_flight_;
  std::map<Id, std::shared_ptr<RemoteCall>> running_ GUARDED_BY(spool_lock);
  Ended ended_ GUARDED_BY(spool_lock);
};

}  // namespace penstock::spool
