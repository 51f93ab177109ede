#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "spool/admin/rights.h"
#include "spool/content/open_files.h"
#include "spool/ledger/transaction.h"
#include "spool/names/tree.h"

namespace penstock::spool {

/// One path that a wait was asked about, and which changes belong to it.
///
/// Every change carries an id from the name that owes it to the step that is queued, and back if that is
/// withdrawn. So "before the wait began" is a comparison with one id, the ticket, whatever is renamed
/// meanwhile.
class Scope {
 public:
  /// With `await_close`, a file that is open for writing gets its ticket when it is closed.
  Scope(Transaction& tx, Tree& tree, const OpenFiles& open_files, const Rights& rights, const Name& name,
        bool await_close) REQUIRES(spool_lock);

  Id name() const { return name_; }  ///< 0 for the mount's root.
  Id node() const { return node_; }
  Id ticket() const { return ticket_; }
  /// At the destination.
  const std::string& path() const { return path_; }
  /// What stands for its files where the caller may not learn their paths.
  const std::string& shown_path() const { return origin_ != nullptr ? origin_->shown_path() : shown_path_; }
  /// Otherwise it has moved out of one that the wait was asked about.
  bool was_named() const { return origin_ == nullptr; }
  /// The present one and, if it was renamed, the first: steps keep the path that they were queued with.
  std::vector<std::string> paths() const;
  bool is_directory() const { return is_directory_; }
  bool is_removed() const { return is_removed_; }
  /// Otherwise it has only what the caller may have written.
  bool has_every_owner() const { return has_every_owner_; }

  /// Catches up with renames, and with the close that it awaits. Returns whether it has changed.
  bool follow(Transaction& tx) REQUIRES(spool_lock);
  /// `penstock wait d & mv d/f g`: if something that the wait owes has left this scope, gives a scope for
  /// that. It refers to this one.
  std::optional<Scope> note(const Relocation& relocation);
  /// Makes it cover all that has been done until now.
  void renew(Transaction& tx) { ticket_ = tx.next_id(); }
  /// A file that must be sealed before the wait can end, or 0.
  Id awaited_file(Transaction& tx) const REQUIRES(spool_lock);

  /// Whether a name lies in it, whenever that was changed.
  bool contains(Transaction& tx, const Name& name) const;
  /// Whether the wait must see this step done.
  bool awaits(const Step& step) const;

 private:
  Scope(const Scope& origin, const Relocation& relocation);

  Tree& tree_;
  const OpenFiles& open_files_;
  const Rights& rights_;
  const Scope* origin_ = nullptr;
  Id name_;
  Id node_;
  std::string path_;
  std::string shown_path_;
  const std::string first_path_;
  Id ticket_;
  bool is_directory_ = false;
  bool has_every_owner_ = false;
  bool awaits_close_ = false;
  bool is_removed_ = false;
  bool has_moved_ = false;  ///< Since the last follow().
};

/// Each keeps its address when more are added.
using Scopes = std::deque<Scope>;

/// The first that contains the name, or null.
const Scope* scope_containing(Transaction& tx, const Scopes& scopes, const Name& name);

}  // namespace penstock::spool
