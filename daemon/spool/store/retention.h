#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "spool/ledger/spool_lock.h"
#include "spool/ledger/transaction.h"
#include "spool/store/space_account.h"

namespace penstock::spool {

/// Decides how long a version and its blob are kept.
class Retention {
 public:
  /// What may need the versions of one node.
  struct Users {
    Id id = 0;
    const std::optional<Node>& node;        ///< None once it is gone.
    const std::optional<Step>& first_step;  ///< Of the node.
    bool names_owe_content = false;
  };

  explicit Retention(SpaceAccount& account) : account_(account) {}

  // While a node is pinned, the spool keeps its copy of a delivered version, and the node though it be
  // removed.
  void pin(Id node) REQUIRES(spool_lock) { pins_.emplace(node, false); }
  /// Returns whether the pin has kept anything, so that the node must be derived anew.
  bool unpin(Id node) REQUIRES(spool_lock) { return pins_.extract(node).mapped(); }
  /// Call it for something that would otherwise go. Returns whether a pin keeps it.
  bool keep_if_pinned(Id node) REQUIRES(spool_lock);

  /// Whether the destination has this version of the node under each of its names, for all that the spool
  /// plans.
  static bool is_at_destination(Transaction& tx, const Node& node, const Version& version);
  /// The node's delivered version, if it has a blob that only a pin keeps.
  static std::optional<Version> spare_copy_of(Transaction& tx, Id node_id);
  /// Takes that blob. Returns whether there was one.
  bool give_up_copy(Transaction& tx, Id node_id);

  /// Drops what `users` do not need of a version: its blob, or its row too. Returns such a blob, for
  /// release().
  std::optional<Garbage> trim(Transaction& tx, Id version_id, const Users& users) REQUIRES(spool_lock);
  /// The blob becomes garbage unless a version still has it.
  void release(Transaction& tx, Garbage blob);

 private:
  bool needs_blob(Transaction& tx, const Version& version, const Users& users) REQUIRES(spool_lock);

  SpaceAccount& account_;
  std::unordered_map<Id, bool> pins_ GUARDED_BY(spool_lock);  ///< Whether each has kept anything.
};

}  // namespace penstock::spool
