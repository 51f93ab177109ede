#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "spool/ledger/spool_lock.h"
#include "spool/names/tree.h"
#include "spool/queue/planner.h"
#include "spool/queue/withdrawal.h"

namespace penstock::spool {

/// Decides what becomes of the unsent changes of names that are removed or replaced. As a rule they are
/// cancelled. But a program that writes checkpoints faster than the link takes them would then cancel each
/// before it is whole, so with allow_delete one directory of each user is finished if it was partly sent.
///
/// `rm -r d` removes d/a before anybody can know that d will go. So such an upload is *undecided* until its
/// directory is removed, or has been left alone for a moment.
class RemovedNames {
 public:
  /// `cancel` is called after the commit, with a step that the sender should give up if it has it.
  RemovedNames(Tree& tree, Planner& planner, Withdrawal& withdrawal, std::function<void(Id)> cancel)
      : tree_(tree), planner_(planner), withdrawal_(withdrawal), cancel_(std::move(cancel)) {}

  enum class Cause { removal, replacement };
  /// Call it just before the name goes. Returns the oldest change that is left for a successor to bring, or
  /// 0.
  Id take_leave(Transaction& tx, const Name& name, Cause cause) REQUIRES(spool_lock);

  /// For each round: decides what has waited long enough. Returns when to call it again at the latest.
  std::optional<Due> advance(Transaction& tx) REQUIRES(spool_lock);
  /// Cancels what is being finished, of one user or of all. Returns whether there was any.
  bool give_up_finishing(Transaction& tx, std::optional<uint32_t> uid);

  /// Whether the `rm -r` that cancelled a change may still be at work.
  bool may_go_on(const Cancellation& cancellation) const REQUIRES(spool_lock);

 private:
  struct Undecided {
    Id step = 0;
    bool may_be_superseded = false;
  };

  /// What has lately been removed from one directory, and from the directories that were in it.
  struct Remains {
    void add(Remains other);

    std::string path;
    Id began = 0;
    Due due = 0;
    std::vector<Undecided> undecided;
    bool is_partly_sent = false;
    bool has_cancelled = false;
    bool is_finishing = false;
  };

  Id leave_file(Transaction& tx, const Name& name, Cause cause, Remains& remains);
  void leave_directory(Transaction& tx, const Name& name, Remains& remains) REQUIRES(spool_lock);
  bool may_be_finished(Transaction& tx, const Name& name);
  std::optional<Step> last_content_step(Transaction& tx, const Name& name);
  void remember(Transaction& tx, const Name& name, Remains remains) REQUIRES(spool_lock);
  void decide(Transaction& tx, const Undecided& undecided);
  void cancel(Transaction& tx, const Step& step);
  void hurry_successors(Transaction& tx, uint32_t uid);

  Tree& tree_;
  Planner& planner_;
  Withdrawal& withdrawal_;
  const std::function<void(Id)> cancel_;
  std::map<Id, Remains> remains_ GUARDED_BY(spool_lock);  ///< By the directory's node.
  /// Users who have just removed a directory before all of it was sent.
  std::set<uint32_t> outrunning_ GUARDED_BY(spool_lock);
};

/// The oldest closed change that the name has yet to deliver, or 0.
Id oldest_closed_change(Transaction& tx, const Name& name);

}  // namespace penstock::spool
