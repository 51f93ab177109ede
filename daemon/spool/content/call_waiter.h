#pragma once

#include <functional>

#include "spool/api/call.h"
#include "spool/api/options.h"
#include "spool/dispatch/in_flight.h"
#include "spool/ledger/ledger.h"

namespace penstock::spool {

/// How a request to the mount waits.
class CallWaiter {
 public:
  CallWaiter(const Options& options, Ledger& ledger, const InFlight& in_flight)
      : options_(options), ledger_(ledger), in_flight_(in_flight) {}

  /// Runs `check` until it returns true or fails. Gives up as pause() does, and with ETIMEDOUT once delivery
  /// has stood still for the stall timeout, if there is one.
  Result<> await(Call& call, const std::function<Result<bool>(Transaction&)>& check) EXCLUDES(spool_lock);

  /// One pause of a wait. Fails as Call::check_wanted() does, or with kNotYet if the call can be parked.
  /// Otherwise it returns when it is worth looking again.
  Result<> pause(Call& call) REQUIRES(spool_lock);

 private:
  const Options& options_;
  Ledger& ledger_;
  const InFlight& in_flight_;
};

}  // namespace penstock::spool
