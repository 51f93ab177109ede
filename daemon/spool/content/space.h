#pragma once

#include <functional>

#include "spool/api/call.h"
#include "spool/api/options.h"
#include "spool/content/call_waiter.h"
#include "spool/content/open_files.h"
#include "spool/content/pressure.h"
#include "spool/dispatch/rounds.h"
#include "spool/dispatch/sender_state.h"
#include "spool/dispatch/streams.h"
#include "spool/ledger/ledger.h"
#include "spool/queue/removed_names.h"
#include "spool/store/space_account.h"

namespace penstock::spool {

/// Finds room in the spool for requests.
class Space {
 public:
  struct Parts {
    const Options& options;
    Ledger& ledger;
    SpaceAccount& account;
    RemovedNames& removed;
    const Rounds& rounds;
    const SenderState& sender;
    const OpenFiles& open_files;
    CallWaiter& waiter;
    const Streams& streams;
    Pressure& pressure;
  };

  explicit Space(const Parts& parts) : parts_(parts) {}

  /// If there is no room it waits, but only while delivery or Overflow could free some; otherwise it fails
  /// with ENOSPC, as it does at the stall timeout. See CallWaiter::await() for the other ways in which the
  /// wait ends.
  ///
  /// While it waits it asks `still_needed`; if that says no, it fails with ECANCELED.
  Result<> reserve(Call& call, uint64_t bytes, const std::function<bool(Transaction&)>& still_needed = {})
      EXCLUDES(spool_lock);
  /// See SpaceAccount::correct().
  void correct(uint64_t reserved_bytes, uint64_t taken_bytes) EXCLUDES(spool_lock) {
    parts_.account.correct(reserved_bytes, taken_bytes);
  }
  /// The same for a file's blob that has grown by `bytes`, or shrunk, other than by the draft's own changes.
  void note_growth(FileContent& content, Id blob, uint64_t reserved_bytes, int64_t bytes)
      EXCLUDES(spool_lock);

  /// ENOSPC if the spool could never have this much at once.
  Result<> check_could_fit(uint64_t bytes) const;
  bool is_large_enough_to_overflow() const;
  /// Whether a file can be larger than the spool, as far as is known now.
  bool can_overflow() const REQUIRES(spool_lock);

 private:
  bool overflow_could_free_space() REQUIRES(spool_lock);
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
