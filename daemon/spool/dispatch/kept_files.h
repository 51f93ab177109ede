#pragma once

#include <functional>
#include <map>
#include <optional>

#include "spool/dispatch/remote_calls.h"
#include "spool/dispatch/sender_state.h"
#include "spool/dispatch/side_operations.h"
#include "spool/ledger/ledger.h"
#include "spool/queue/planner.h"

namespace penstock::spool {

/// The one writer of kept files' records, and the only one who has them removed.
class KeptFiles {
 public:
  struct Parts {
    Ledger& ledger;
    Alarm& dispatcher_alarm;
    Planner& planner;
    const SenderState& sender;
    RemoteCalls& calls;
    SideOperations& side;
    /// Whether blocks of a version are on their way to its kept file, or confirmed and not yet recorded.
    std::function<bool(Id)> is_being_filled;
  };

  explicit KeptFiles(Parts parts) : parts_(std::move(parts)) {}

  /// The one that a version may write to.
  static std::optional<KeptFile> own_of(Transaction& tx, const Version& version);
  static KeptFile add_for(Transaction& tx, const Version& version, User user);
  /// Nothing more is to be written to it.
  static void retire(Transaction& tx, Id id);

  /// `exec 3< f; rm f`: call it before the name's removal is queued, and the reader keeps its version.
  void keep_for_readers(Transaction& tx, const Name& name) REQUIRES(spool_lock);
  static std::optional<KeptFile> for_readers_of(Transaction& tx, Id node);

  /// Releases those that are unused. Returns whether it needs a link for that.
  bool advance(Transaction& tx) REQUIRES(spool_lock);
  /// Whether one is about to be released, so that the export is not clean yet.
  bool is_releasing(Transaction& tx) const REQUIRES(spool_lock);

 private:
  struct Release {
    bool is_out = false;
    bool was_refused = false;
    Instant next_try;
  };

  std::vector<KeptFile> releasable(Transaction& tx) const REQUIRES(spool_lock);
  void release(const KeptFile& file) REQUIRES(spool_lock);
  void on_released(Id id, const Outcome& outcome) REQUIRES(spool_lock);

  const Parts parts_;
  std::map<Id, Release> releases_ GUARDED_BY(spool_lock);
};

}  // namespace penstock::spool
