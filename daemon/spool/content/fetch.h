#pragma once

#include <memory>

#include "spool/api/call.h"
#include "spool/content/call_waiter.h"
#include "spool/content/space.h"
#include "spool/dispatch/hold_ups.h"
#include "spool/dispatch/remote_calls.h"
#include "spool/dispatch/sender_state.h"
#include "spool/ledger/ledger.h"
#include "spool/queue/planner.h"
#include "spool/store/blobs.h"
#include "spool/store/retention.h"

namespace penstock::spool {

/// One version on its way back from the destination, shared by the calls that wait for it. When the last lets
/// go, all that was not kept is given up.
class Fetch {
 public:
  struct Parts {
    Ledger& ledger;
    Blobs& blobs;
    Retention& retention;
    Planner& planner;
    SenderState& sender;
    const HoldUps& hold_ups;
    RemoteCalls& calls;
    CallWaiter& waiter;
    Space& space;
  };

  /// Reserves the space first, and may have to wait for it.
  static Result<std::shared_ptr<Fetch>> start(const Parts& parts, Call& call, const Version& version);
  Fetch(const Fetch&) = delete;
  Fetch& operator=(const Fetch&) = delete;
  ~Fetch() EXCLUDES(spool_lock);

  bool is_bringing(Id version) const { return version == version_.id && !kept_; }

  /// Waits for the data, checks it, and makes it the version's blob.
  Result<std::shared_ptr<const Fd>> finish(Call& call);

 private:
  Fetch(const Parts& parts, Version version, uint64_t reserved_bytes)
      : parts_(parts), version_(std::move(version)), reserved_bytes_(reserved_bytes) {}

  Result<> enqueue(Transaction& tx);
  Result<> check_not_stuck(Transaction& tx) REQUIRES(spool_lock);
  Result<> check(const Outcome& outcome) const;

  const Parts parts_;
  const Version version_;
  const uint64_t reserved_bytes_;
  const Id blob_ = parts_.ledger.ids().next();
  const std::shared_ptr<RemoteCall> remote_ = std::make_shared<RemoteCall>();
  uint64_t retry_ = 0;
  bool kept_ = false;
};

}  // namespace penstock::spool
