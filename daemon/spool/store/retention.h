#pragma once

#include <map>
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

  /// Keeps a version that was fetched back for a while, in case it is read again.
  void keep_copy(Transaction& tx, const Version& version);
  /// Stops keeping the copies that are due up to `until`. Returns whether there were any.
  bool expire_copies(Transaction& tx, Due until) REQUIRES(spool_lock);
  bool keeps_copies() const REQUIRES(spool_lock) { return !copies_.empty(); }

  /// Drops what `users` do not need of a version: its blob, or its row too. Returns such a blob, for
  /// release().
  std::optional<Garbage> trim(Transaction& tx, Id version_id, const Users& users) REQUIRES(spool_lock);
  /// The blob becomes garbage unless a version still has it.
  void release(Transaction& tx, Garbage blob);

 private:
  struct Copy {
    Id node = 0;
    Due due = 0;
  };

  bool needs_blob(Transaction& tx, const Version& version, const Users& users) REQUIRES(spool_lock);

  SpaceAccount& account_;
  std::unordered_map<Id, bool> pins_ GUARDED_BY(spool_lock);  ///< Whether each has kept anything.
  std::map<Id, Copy> copies_ GUARDED_BY(spool_lock);          ///< By version.
};

}  // namespace penstock::spool
