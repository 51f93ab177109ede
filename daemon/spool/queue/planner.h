#pragma once

#include <string>

#include "spool/api/options.h"
#include "spool/ledger/transaction.h"
#include "spool/names/tree.h"

namespace penstock::spool {

/// Turns changes in the tree into steps in the queue.
///
/// A changed name first settles, so that what tools do next (rename, reopen, remove) costs nothing and shows
/// nowhere. Then what it owes is enqueued, under the path that it has by then.
class Planner {
 public:
  Planner(const Options& options, Tree& tree) : options_(options), tree_(tree) {}

  /// A name has been added. It takes over from a removal of its path that is still settling.
  void added(Transaction& tx, Name name, const Node& node);
  /// The node has a new sealed version, closed when `closed_at` was taken.
  void sealed(Transaction& tx, const Node& node, Id closed_at);
  /// The node is about to get a draft; the caller stores it. An empty version that is still settling was only
  /// a placeholder, as from mktemp or touch, and is dropped so that it cannot go out in place of the draft.
  static void drafting(Transaction& tx, Node& node);
  void attributes_changed(Transaction& tx, const Node& node);

  /// Stores the name's state, with the turn that suits it.
  void schedule(Transaction& tx, Name name, const Node& node);
  /// Cuts its settling short.
  static void hurry(Transaction& tx, Name name);
  /// For a name that is ripe: enqueues it, unless its file, or the one that it points to, is being written.
  void take_turn(Transaction& tx, Id name_id);

  /// Enqueues all that the name owes now, after the directories above it.
  void enqueue(Transaction& tx, Id name_id);
  void enqueue_directory(Transaction& tx, Id node);

  /// A step for the name as it stands, not yet in the queue. One that brings a marker or a symbolic link is a
  /// barrier.
  Step step_for(Transaction& tx, OperationKind kind, const Name& name, const Node& node);

  struct Removal {
    std::string path;
    Id directory = 0;  ///< The one that it lies in, if the mount still has that.
    RemoteOwnership ownership = RemoteOwnership::none;
    Attributes attributes;
    User user;
  };
  /// With the settling time as its delay. Does nothing if the destination has nothing of ours there.
  void enqueue_removal(Transaction& tx, const Removal& removal);

  /// Withdraws the removal of a file at `path` if it is unsent, nothing came after it, and `successor` can
  /// stand in for it. Returns what it would have removed.
  static RemoteOwnership absorb_removal(Transaction& tx, const std::string& path, const Node& successor);

  /// Whether a waiting barrier should stay in the queue though a newer version of it has come. With a backlog
  /// that never ends, `latest` would otherwise never arrive.
  static bool outlives_successor(Transaction& tx, const Step& step);

 private:
  bool is_marker_taken_back(Transaction& tx, const std::string& path, const Node& successor) const;
  bool points_to_open_file(Transaction& tx, const Name& name, const Node& node);
  Duration settling_time(Transaction& tx, const Name& name, const Node& node, const Place& place) const;
  void merge_before_sparing(Transaction& tx, const Name& name, const Node& node);
  void enqueue_content(Transaction& tx, Name& name, const Node& node);

  const Options& options_;
  Tree& tree_;
};

}  // namespace penstock::spool
