#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "base/clock.h"
#include "spool/ledger/transaction.h"

namespace penstock::spool {

/// The log of steps for the destination, and their one writer. A step is ready once every earlier one that it
/// conflicts with has left the log, so that ready steps can run in any order and be replayed. The log lives
/// in the ledger alone: a backlog takes no memory.
class Queue {
 public:
  static void append(Transaction& tx, Step& step);
  /// Takes out a step that is done or withdrawn. Those behind it move up, now or through fill_vacancy().
  static void erase(Transaction& tx, Id id);
  /// Lets up to `most` steps move up that wait for one which has gone. Returns false if none is left.
  static bool fill_vacancy(Transaction& tx, size_t most);

  /// Stores a step whose paths have changed, in its old place and no longer blocked.
  static void rewrite(Transaction& tx, Step step);
  /// Turns a step into the removal of `path`, in the same place.
  static void make_removal(Transaction& tx, const Step& step, const std::string& path,
                           RemoteOwnership ownership, Due due);
  /// Has an upload that is not in flight bring the node's sealed version instead.
  static void renew_upload(Transaction& tx, Step step, const Node& node);
  static void set_replaces(Transaction& tx, Step step, RemoteOwnership ownership);
  /// Lets a blocked step replace whatever is at its path, and tries it again.
  static void overrule(Transaction& tx, Step step);

  static void set_fate(Transaction& tx, Step step, Fate fate);

  /// Has a barrier wait for the changes before `ticket`. It is looked at anew.
  static void set_gate(Transaction& tx, Step step, Gate gate, Id ticket);
  static void open_gate(Transaction& tx, const Step& step) { set_gate(tx, step, Gate::none, step.ticket); }
  /// Has a barrier examined again when `awaited` has left the queue or been refused.
  static void park(Transaction& tx, Step step, Id awaited);
  /// The same after `delay`.
  static void defer(Transaction& tx, Step step, Duration delay);
  /// Ends the delay of the barriers that wait for a held or lost file.
  static void retry_barriers(Transaction& tx);

  static void set_in_flight(Transaction& tx, Step step, bool in_flight);
  /// Sets aside a step that was refused, or a barrier that needs a person, for a time that doubles with each
  /// refusal.
  static void block(Transaction& tx, Step step, Error error);
  /// Makes a step ready again that was in flight and got no answer.
  static void take_back_unanswered(Transaction& tx, Step step);
  /// Has a step that this node could not send tried again shortly. It does not count as blocked.
  static void postpone(Transaction& tx, Step step);
  /// Ends a step's delay.
  static void hasten(Transaction& tx, Id id);

  static Lane lane_for(uint64_t size_bytes);

 private:
  static void find_place(Transaction& tx, Step& step);
  /// Returns whether there may be more than `most`.
  static bool move_up(Transaction& tx, Id behind, size_t most);
};

/// Finds the blocked step that a step is, or waits for. It remembers the way, so use one for a run of
/// questions, and only until a step is blocked or leaves.
class Blockers {
 public:
  std::optional<Step> of(Transaction& tx, const Step& step);
  /// For the first of the node's changes that has one.
  std::optional<Step> of_node(Transaction& tx, Id node);

 private:
  bool are_any(Transaction& tx);

  std::optional<bool> are_any_;
  std::unordered_map<Id, Id> found_;
};

/// Whether the sender has the upload of this version.
bool is_being_sent(Transaction& tx, const Version& version);

}  // namespace penstock::spool
