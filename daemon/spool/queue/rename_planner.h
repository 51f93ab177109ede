#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "spool/api/options.h"
#include "spool/names/tree.h"
#include "spool/queue/planner.h"
#include "spool/queue/withdrawal.h"

namespace penstock::spool {

/// Removes and renames names, and works out what of that the destination must hear.
class RenamePlanner {
 public:
  /// `cancel` is called after the commit, with a step that the sender should give up if it has it.
  RenamePlanner(const Options& options, Tree& tree, Planner& planner, Withdrawal& withdrawal,
                std::function<void(Id)> cancel)
      : options_(options),
        tree_(tree),
        planner_(planner),
        withdrawal_(withdrawal),
        cancel_(std::move(cancel)) {}

  /// Removes a name, of a directory only if it is empty. What is unsent of it is cancelled.
  void remove(Transaction& tx, const Name& name, User user);

  /// Moves a name, over `victim` if the place is taken. A file that moves to a withheld path must have its
  /// data in the spool. The names below a directory keep their turns: see Planner::schedule().
  Result<> rename(Transaction& tx, const Name& moving, Id parent, std::string_view text,
                  const std::optional<Name>& victim, User user);

 private:
  struct Origin {
    std::string path;
    Id directory = 0;
  };

  void displace(Transaction& tx, const Name& victim, Id successor, User user);
  void pass_on_change(Transaction& tx, const Name& leaving, const std::string& path);
  void finish_removal(Transaction& tx, Id name_id, User user);
  void enqueue_rename(Transaction& tx, const Name& name, const Origin& from, User user);

  const Options& options_;
  Tree& tree_;
  Planner& planner_;
  Withdrawal& withdrawal_;
  const std::function<void(Id)> cancel_;
};

}  // namespace penstock::spool
