#pragma once

#include <string>

#include "spool/ledger/transaction.h"
#include "spool/queue/planner.h"

namespace penstock::spool {

/// Takes steps back that are no longer wanted as they are. Their names then owe them again.
class Withdrawal {
 public:
  explicit Withdrawal(Planner& planner) : planner_(planner) {}

  /// Takes back the node's unsent steps from the last on, as far as nothing depends on them. With `leaving`,
  /// that name is about to be removed. Returns whether one was blocked.
  bool withdraw(Transaction& tx, Id node, Id leaving = 0);
  /// Withdraws everything below a directory.
  void withdraw_below(Transaction& tx, const std::string& path);

  /// Whether it is an upload that undo() could have sent anew, even if it has been partly sent.
  static bool can_restart(Transaction& tx, const Step& step);
  /// Takes back one step that is not in flight, whatever depends on it.
  void undo(Transaction& tx, const Step& step);
  /// Takes back all steps of a node, none of which is in flight.
  void undo_all(Transaction& tx, Id node);
  /// The same for a file that will be sent under its latest name: what it leaves at earlier ones is removed.
  void start_over(Transaction& tx, Id node);

  /// Takes out a step that was not confirmed and that nothing owes again.
  static void give_up(Transaction& tx, const Step& step);
  /// The same for an upload or a symbolic link that is not in flight, and whose name has gone.
  static void cancel(Transaction& tx, const Step& step);

 private:
  void restore_debts(Transaction& tx, const Step& step, Id ticket);

  Planner& planner_;
};

}  // namespace penstock::spool
