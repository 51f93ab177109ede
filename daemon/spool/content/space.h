#pragma once

#include <functional>

#include "spool/api/call.h"
#include "spool/api/options.h"
#include "spool/content/call_waiter.h"
#include "spool/content/open_files.h"
#include "spool/dispatch/rounds.h"
#include "spool/dispatch/sender_state.h"
#include "spool/ledger/ledger.h"
#include "spool/queue/removed_names.h"
#include "spool/store/retention.h"
#include "spool/store/space_account.h"

namespace penstock::spool {

/// Finds room in the spool for requests.
class Space {
 public:
  struct Parts {
    const Options& options;
    Ledger& ledger;
    SpaceAccount& account;
    Retention& retention;
    RemovedNames& removed;
    const Rounds& rounds;
    const SenderState& sender;
    const OpenFiles& open_files;
    CallWaiter& waiter;
  };

  explicit Space(const Parts& parts) : parts_(parts) {}

  /// If there is no room it waits, but only while delivery could free some; otherwise it fails with ENOSPC,
  /// as it does at the stall timeout. See CallWaiter::await() for the other ways in which the wait ends.
  ///
  /// While it waits it asks `still_needed`; if that says no, it fails with ECANCELED.
  Result<> reserve(Call& call, uint64_t bytes, const std::function<bool(Transaction&)>& still_needed = {})
      EXCLUDES(spool_lock);
  /// See SpaceAccount::correct().
  void correct(uint64_t reserved_bytes, uint64_t taken_bytes) EXCLUDES(spool_lock) {
    parts_.account.correct(reserved_bytes, taken_bytes);
  }

 private:
  bool make_room(Transaction& tx) REQUIRES(spool_lock);
  bool delivery_could_free_space(Transaction& tx) REQUIRES(spool_lock);

  const Parts parts_;
  /// Delivery was seen to be able to free space in this round, which is believed until this time. So one
  /// request asks the ledger for all that wait.
  uint64_t hopeful_in_round_ GUARDED_BY(spool_lock) = 0;
  Instant hopeful_until_ GUARDED_BY(spool_lock);
  /// Requests that waited have just got space. Until this time their files count as about to be closed.
  Instant closes_expected_until_ GUARDED_BY(spool_lock);
};

}  // namespace penstock::spool
