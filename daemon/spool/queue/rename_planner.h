#pragma once

#include "spool/dispatch/in_flight.h"
#include "spool/queue/planner.h"

namespace penstock::spool {

/// Removes and renames names, and works out what of that the destination must hear. Use it in a transaction.
class RenamePlanner {
 public:
  RenamePlanner(Ledger& ledger, const Options& options, Tree& tree, Queue& queue, Planner& planner,
                InFlight& traffic)
      : ledger_(ledger),
        rows_(ledger.rows()),
        options_(options),
        tree_(tree),
        queue_(queue),
        planner_(planner),
        traffic_(traffic) {}

  /// Removes a name, of a directory only if it is empty. What is unsent of it is cancelled.
  void remove(const Name& name, User user);

  /// Moves a name, over `victim` if the place is taken. A file that moves to a withheld path must have its
  /// data in the spool.
  Result<> rename(const Name& moving, Id parent, std::string_view text, const std::optional<Name>& victim,
                  User user);

  /// Takes a name off the listing without a word to the destination.
  void drop(const Name& name);

 private:
  void displace(const Name& victim, Id successor, User user);
  void finish_removal(Id name, User user);
  std::optional<Step> open_rename(Id node);
  void queue_rename(const Name& name, const std::string& from, User user);
  void withdraw_if_blocked_below(const std::string& path);

  Ledger& ledger_;
  Rows& rows_;
  const Options& options_;
  Tree& tree_;
  Queue& queue_;
  Planner& planner_;
  InFlight& traffic_;
};

}  // namespace penstock::spool
