#pragma once

#include "spool/ledger/ledger.h"

namespace penstock::spool {

/// The log of steps for the destination. A step is ready once every earlier one on the same node, the same
/// path, a directory above or anything below has left the log, so that ready steps can run in any order and
/// be replayed. The log lives in the ledger alone: a backlog takes no memory. Use it in a transaction.
class Queue {
 public:
  explicit Queue(Ledger& ledger) : ledger_(ledger), rows_(ledger.rows()) {}

  /// Gives the step its id and its gate.
  void append(Step& step);

  /// Takes out a step that is done or withdrawn, and lets those behind it move up.
  void erase(const Step& step);

  /// Stores a step whose paths have changed, in its old place and no longer blocked.
  void rewrite(Step step);
  /// Turns a step into the removal of `path`, in the same place.
  void make_removal(const Step& step, const std::string& path, RemoteOwnership claim, Due due);

  /// Parks a step that the destination refused, for a time that doubles with each refusal.
  void block(Step step, Error error);

  /// Makes a step ready again that was out and got no answer.
  void take_back_unanswered(Step step);

  /// Has a step that this node could not send tried again shortly. It does not count as blocked.
  void postpone(Step step);
  static constexpr Duration kPostponement = std::chrono::milliseconds(500);
  /// Ends a step's delay.
  void hasten(Step step);

  /// The latest step on `path`, above it or below it.
  std::optional<Step> latest_near(std::string_view path);

  /// The blocked step that `step` is, or waits for.
  std::optional<Step> blocker_of(const Step& step);

  static Lane lane_for(uint64_t size_bytes);

 private:
  Id gate_of(const Step& step);
  void regate_behind(Id gate);

  Ledger& ledger_;
  Rows& rows_;
};

}  // namespace penstock::spool
