#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "spool/api/options.h"
#include "spool/names/tree.h"
#include "spool/queue/planner.h"
#include "spool/queue/preconditions.h"
#include "spool/queue/removed_names.h"
#include "spool/queue/withdrawal.h"

namespace penstock::spool {

/// Removes and renames names, and works out what of that the destination must hear.
class RenamePlanner {
 public:
  RenamePlanner(const Options& options, Tree& tree, Planner& planner, Withdrawal& withdrawal,
                RemovedNames& removed)
      : options_(options), tree_(tree), planner_(planner), withdrawal_(withdrawal), removed_(removed) {}

  /// Removes a name, of a directory only if it is empty. RemovedNames decides on what is unsent of it.
  void remove(Transaction& tx, const Name& name, User user) REQUIRES(spool_lock);

  /// Moves a name, over `victim` if the place is taken. A file that moves to a withheld path must have its
  /// data in the spool. The names below a directory keep their turns: see Planner::schedule().
  Result<> rename(Transaction& tx, const Name& moving, Id parent, std::string_view text,
                  const std::optional<Name>& victim, User user, Unseen unseen) REQUIRES(spool_lock);

  /// Whether what is in a directory should be enqueued before that is renamed. If not, it is sent under the
  /// hidden name.
  static bool is_sent_under_old_name(Transaction& tx, const Name& directory, User user);

 private:
  struct Origin {
    std::string path;
    Id directory = 0;
  };

  Id displace(Transaction& tx, const Name& victim, Id successor, User user) REQUIRES(spool_lock);
  void pass_on_change(Transaction& tx, const Name& leaving, const std::string& path);
  void finish_removal(Transaction& tx, Id name_id, User user);
  void enqueue_rename(Transaction& tx, const Name& name, const Origin& from, User user, Id victims_change);

  const Options& options_;
  Tree& tree_;
  Planner& planner_;
  Withdrawal& withdrawal_;
  RemovedNames& removed_;
};

}  // namespace penstock::spool
