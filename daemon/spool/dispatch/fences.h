#pragma once

#include <map>

#include "spool/core.h"

namespace penstock::spool {

/// In a transaction, for a step that was out and got no answer: its receiver may yet carry it out.
void record_attempt(Core& core, const Step& step);

/// In a transaction: stores `meta` with a new writer id. The attempts made so far will be fenced.
void change_writer(Core& core, Meta meta, std::string writer_id);

/// Keeps a receiver that has been left behind from undoing its successor's work:
///
///   echo 1 > f    # the first receiver stalls just before its rename, and `to` is changed
///   echo 2 > f    # the second confirms this, and then the first goes on
///
/// A receiver serves a writer only after all work of that writer's earlier link has ended, so attempts
/// under the present writer id need nothing more. Meeting another receiver changes that id, and the new
/// receiver then fences each earlier attempt before any step is sent. For the pump's thread, in a
/// transaction.
class Fences {
 public:
  explicit Fences(Core& core) : core_(core) {}

  /// With the peer connected: the fences to send now, which count as out once the transaction commits.
  std::vector<Operation> due();
  /// Whether every fence has had its first answer, so that steps may be sent.
  bool are_tried() const { return are_tried_; }
  /// The refusal of a fence on an attempt that could disturb `step`.
  std::optional<Error> obstacle_to(const Step& step) const;

  /// Returns false if `operation` is no fence.
  bool apply(Id operation, const Outcome& outcome);

 private:
  struct Fence {
    Attempt attempt;
    bool out = false;
    std::optional<Error> refusal;
    Due retry = kNotDue;
    uint64_t sent_at_retry = 0;  ///< The value of InFlight::retries then.
  };

  Core& core_;
  std::map<Id, Fence> fences_;
  bool are_tried_ = false;
};

}  // namespace penstock::spool
