#pragma once

#include <optional>
#include <string_view>

#include "base/findings.h"
#include "spool/api/options.h"
#include "spool/api/outbox.h"
#include "spool/content/open_files.h"
#include "spool/names/tree.h"
#include "spool/queue/route.h"
#include "spool/view/foreign_nodes.h"

namespace penstock::spool {

/// How the ledger's tree lies on top of the destination's.
///
/// A name with a change that is undelivered is shown as the ledger has it. Any other is *settled*, and is
/// shown only while the destination still has it. If not, it is *masked*: its receipt stays, so that
/// `wait --strict` still finds the loss, until its place is needed. A foreign node that is about to be
/// changed is *adopted*: it enters the ledger under its id, as if it had been delivered.
class Overlay {
 public:
  struct Parts {
    const Options& options;
    Tree& tree;

    const OpenFiles& open_files;
    ForeignNodes& foreign;
  };

  explicit Overlay(const Parts& parts) : parts_(parts) {}

  // These take nodes of either kind.

  /// 0 for the root.
  Id parent_of(Transaction& tx, Id node) REQUIRES(spool_lock);
  /// ESTALE if it is no longer known.
  Result<Attributes> attributes_of(Transaction& tx, Id node) REQUIRES(spool_lock);
  Result<Route> route_to(Transaction& tx, Id directory) REQUIRES(spool_lock);
  /// The node that had a name at the latest look; 0 for none.
  Id last_known(Transaction& tx, Id parent, std::string_view text) const REQUIRES(spool_lock);
  /// An operation on `node` or on a name in it, with the rights of `user`. Root, whom the receiver would
  /// squash, gets those of the owners on the way.
  Operation operation_for(Transaction& tx, OperationKind kind, User user, Id node, bool is_on_child)
      REQUIRES(spool_lock);

  bool is_settled(Transaction& tx, const Name& name) const REQUIRES(spool_lock);
  bool is_masked(Transaction& tx, const Name& name) const REQUIRES(spool_lock) {
    return name.is_supplanted() && is_settled(tx, name);
  }
  /// Whether the destination has yet to hear of a directory of this mount.
  bool is_unmade(Transaction& tx, Id directory);
  /// Whether it was made blind, and so may turn out to be somebody else's.
  bool is_blind(Transaction& tx, Id directory);
  /// If there are too many names to tell, it says yes until the whole spool is idle.
  bool has_changes_below(Transaction& tx, Id directory) const REQUIRES(spool_lock);
  /// Whether `seen` is what a settled name stands for.
  static bool matches(Transaction& tx, const Name& name, const Sighting& seen);

  /// Takes in what the destination has under a settled name. Returns whether the name is shown.
  /// `is_unchanged`: its node has not been touched since the look was sent.
  bool reconcile(Transaction& tx, const Name& name, const std::optional<Sighting>& seen, bool is_unchanged)
      REQUIRES(spool_lock);
  void reconcile_root(Transaction& tx, Sighting seen, bool is_unchanged) REQUIRES(spool_lock);

  /// With the directories above it. Does nothing to a node that is in the ledger.
  Result<> adopt(Transaction& tx, Id node) REQUIRES(spool_lock);
  /// Adopts the directories on the way to `path` that have been looked up, and frees its place if that is
  /// masked.
  Result<> prepare_path(Transaction& tx, std::string_view path) REQUIRES(spool_lock);
  /// Takes a name out of the ledger, with all below it. Fails with ENOTEMPTY unless all that is settled.
  Result<> evict(Transaction& tx, const Name& name) REQUIRES(spool_lock);

 private:
  bool has_changes_in(Transaction& tx, Id directory);
  void follow(Transaction& tx, Node node, const Sighting& seen, bool is_unchanged);

  const Parts parts_;
};

}  // namespace penstock::spool
