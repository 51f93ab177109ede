#pragma once

#include "spool/names/tree.h"
#include "spool/queue/queue.h"
#include "spool/store/blob_store.h"

namespace penstock::spool {

/// Turns changes in the tree into steps in the queue, and takes steps back that are no longer wanted.
///
/// A changed name first settles, so that what tools do next (rename, reopen, remove) costs nothing and shows
/// nowhere. Then it is announced: what it needs enters the queue under the path it has by then. Use it in a
/// transaction, and end with refresh() for each node that was touched.
class Planner {
 public:
  Planner(Ledger& ledger, const Options& options, Tree& tree, Queue& queue, BlobStore& store)
      : ledger_(ledger), rows_(ledger.rows()), options_(options), tree_(tree), queue_(queue), store_(store) {}

  /// A name has been added. It takes over from a removal of its path that is still settling.
  void added(Name& name, const Node& node);

  /// The node has a new sealed version, closed when the id `since` was taken.
  void sealed(const Node& node, Id since);

  /// The node is about to get a draft; the caller stores it. An empty version that is still settling was only
  /// a placeholder, as from mktemp or touch, and is dropped so that it cannot go out in place of the draft.
  void drafting(Node& node);

  void attributes_changed(const Node& node);

  /// Stores the name, to be announced after the delay that suits it.
  void schedule(Name name, const Node& node);

  /// Looks at a name whose time has come: announces it, unless its file is being written again.
  void settle(const Name& name);

  /// Queues all that the name needs now, after the directories above it.
  void announce(Id name);
  void announce_directory(Id node);

  /// A step for the name as it stands, not yet queued.
  Step step_for(OperationKind kind, const Name& name, const Node& node);

  /// Queues the removal of a path, after the settling time, if there is any claim on it.
  void queue_removal(const std::string& path, RemoteOwnership claim, const Attributes& attributes, User user);

  /// Withdraws the removal of a file at `path` if it is unsent, nothing came after it, and `successor` can
  /// stand in for it. Returns its claim.
  RemoteOwnership absorb_removal(const std::string& path, const Node& successor);

  /// Takes back the node's unsent steps from the last on, as far as nothing depends on them; their names need
  /// them again. With `leaving`, that name is about to be removed. Returns whether one was blocked.
  bool withdraw(Id node, Id leaving = 0);

  /// Withdraws everything below a directory.
  void withdraw_below(const std::string& path);

  /// Takes out a step that was not confirmed, and weakens the claims that rested on it.
  void give_up(const Step& step);

  /// Takes back one step that is not out, whatever depends on it.
  void undo(const Step& step);

  /// Takes back all steps of a node, none of which is out.
  void undo_all(Id node);
  /// The same for a file that will be sent under its latest name: what it leaves at earlier ones is removed.
  void start_over(Id node);

  /// The node's steps that change something.
  std::vector<Step> changes_of(Id node);

  /// Derives the node's state, and frees what is no longer needed, the node included.
  void refresh(Id id);

 private:
  void restore_needs(const Step& step);
  bool can_publish(const Node& node);
  Duration settling_time(const Name& name, const Node& node, const std::string& path) const;
  std::optional<Name> twin_of(Id name, Id node);
  void queue_content(Name& name, const Node& node);
  bool can_withdraw(const Step& step, Id leaving);
  std::optional<FileState> derive_state(const Node& node, const std::vector<Name>& names,
                                        const std::vector<Step>& steps);

  Ledger& ledger_;
  Rows& rows_;
  const Options& options_;
  Tree& tree_;
  Queue& queue_;
  BlobStore& store_;
};

}  // namespace penstock::spool
