#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "spool/api/outbox.h"
#include "spool/dispatch/sender_state.h"
#include "spool/ledger/alarm.h"
#include "spool/ledger/transaction.h"
#include "spool/names/tree.h"

namespace penstock::spool {

/// With the writer id, names the temporary or the guard of a step.
Id temporary_of(const Step& step);

/// Keeps a receiver that has been left behind from undoing its successor's work:
///
///   echo 1 > f    # the first receiver stalls just before its rename, and `to` is changed
///   echo 2 > f    # the second confirms this, and then the first goes on
///
/// A receiver serves a writer only after all work of that writer's earlier link has ended, so attempts under
/// the present writer id need nothing more. Meeting another receiver changes that id, and the new receiver
/// then fences each earlier attempt before any step is sent. For the dispatcher's thread.
class Fences {
 public:
  Fences(const SenderState& sender, Alarm& dispatcher_alarm) : sender_(sender), alarm_(dispatcher_alarm) {}

  /// For a step that was in flight and got no answer: its receiver may yet carry it out.
  static void record_attempt(Transaction& tx, const Step& step);
  /// The attempts made so far will be fenced.
  static void change_writer(Transaction& tx, Tree& tree, std::string writer_id);

  struct Work {
    std::vector<Operation> fences;  ///< To be sent now. They count as in flight once the transaction commits.
    bool are_all_tried = true;      ///< Every fence has had its first answer, so that steps may be sent.
  };
  /// With the peer connected.
  Work take_work(Transaction& tx) REQUIRES(spool_lock);
  /// The refusal of a fence on an attempt that could disturb `step`.
  std::optional<Error> obstacle_to(const Step& step) const;

  /// Returns false if `operation` is no fence.
  bool apply(Transaction& tx, Id operation, const Outcome& outcome);

 private:
  struct Fence {
    Attempt attempt;
    bool in_flight = false;
    std::optional<Error> refusal;
    Due next_try = 0;
    uint64_t sent_at_retry = 0;  ///< The count of retries then.
  };

  const SenderState& sender_;
  Alarm& alarm_;
  std::map<Id, Fence> fences_;
};

}  // namespace penstock::spool
