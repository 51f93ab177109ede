#pragma once

#include <array>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/runtime.h"
#include "spool/api/outbox.h"
#include "spool/dispatch/sender_state.h"
#include "spool/ledger/records.h"
#include "spool/ledger/spool_lock.h"

namespace penstock::spool {

/// What is known, and not stored, about the steps that the sender has or has just given back.
class InFlight {
 public:
  InFlight(SenderState& sender, const Runtime& runtime) : sender_(sender), runtime_(runtime) {}

  void add(Id step, Lane lane, std::shared_ptr<Progress> progress) REQUIRES(spool_lock);
  void remove(Id step, bool has_left_queue) REQUIRES(spool_lock);
  bool contains(Id step) const REQUIRES(spool_lock) { return steps_.contains(step); }
  bool empty() const REQUIRES(spool_lock) { return steps_.empty(); }
  const std::set<Id>& in(Lane lane) const REQUIRES(spool_lock) {
    return by_lane_.at(static_cast<size_t>(lane));
  }

  /// Asks the sender to give up a step, if it has it.
  void cancel(Id step) REQUIRES(spool_lock);
  bool is_cancelled(Id step) const REQUIRES(spool_lock) { return steps_.at(step)->cancelled; }

  /// Of one step, and of all.
  uint64_t done_bytes(Id step) const REQUIRES(spool_lock);
  uint64_t done_bytes() const REQUIRES(spool_lock);
  /// A number that changes whenever delivery gets anywhere.
  uint64_t activity() const REQUIRES(spool_lock) { return finished_ + done_bytes(); }

  /// How many steps have come back, whatever their outcome.
  uint64_t answers() const REQUIRES(spool_lock) { return answers_; }

  /// For what gets somewhere without being a step.
  void note_activity() REQUIRES(spool_lock) { ++finished_; }

  /// This node was short of something, and could not send the step for now.
  void note_postponed(Id step, uint32_t uid, const std::string& cause) REQUIRES(spool_lock);
  /// Those that have not been picked since.
  const std::set<Id>& postponed() const REQUIRES(spool_lock) { return postponed_; }
  /// The causes of the last few seconds, each with its user.
  std::vector<std::pair<uint32_t, std::string>> postponement_causes() const REQUIRES(spool_lock);

 private:
  SenderState& sender_;
  const Runtime& runtime_;
  std::map<Id, std::shared_ptr<Progress>> steps_ GUARDED_BY(spool_lock);
  std::array<std::set<Id>, 2> by_lane_ GUARDED_BY(spool_lock);
  uint64_t answers_ GUARDED_BY(spool_lock) = 0;
  uint64_t finished_ GUARDED_BY(spool_lock) = 0;
  std::set<Id> postponed_ GUARDED_BY(spool_lock);
  std::map<std::pair<uint32_t, std::string>, Instant> causes_last_seen_ GUARDED_BY(spool_lock);
};

}  // namespace penstock::spool
