#include "spool/admin/old_names.h"

#include <utility>

namespace penstock::spool {
namespace {

/// Forgetting a name touches a dozen rows and index entries.
constexpr size_t kOldNamesPerSlice = Ledger::kRowsPerSlice / 8;

}  // namespace

OldNames::OldNames(const Parts& parts, const Caller& caller, Duration age, Reason reason)
    : parts_(parts),
      rights_(caller),
      until_ns_(parts.ledger.runtime().wall_ns() - age.count()),
      reason_(reason),
      directories_(parts.ledger, parts.tree, parts.kernel) {}

Result<> OldNames::begin(const std::string& path) {
  const Name top = TRY(parts_.ledger.transact([&](Transaction& tx) { return rights_.resolve(tx, path); }));
  progress_ = {.walk = TreeWalk(top.node), .top = top.id};
  return {};
}

Result<bool> OldNames::advance() {
  if (progress_.doubtful) TRY(directories_.before_forget(*progress_.doubtful));
  {
    const SpoolLock lock(parts_.ledger.mutex());
    // On a copy, since the transaction may be run again.
    progress_ = TRY(parts_.ledger.transact_locked(
        [&](Transaction& tx) REQUIRES(spool_lock) { return take_slice(tx, progress_); }));
    parts_.ledger.mutex().let_others_in();
  }
  parts_.kernel.drop_stale_names();
  return progress_.walk || progress_.doubtful;
}

std::optional<Name> OldNames::Progress::next(Transaction& tx) {
  if (!walk) return std::nullopt;
  if (std::optional<Name> below = walk->next(tx)) return below;
  walk.reset();
  return tx.names.find(top);
}

OldNames::Progress OldNames::take_slice(Transaction& tx, Progress progress) {
  if (const std::optional<Name> asked = std::exchange(progress.doubtful, std::nullopt)) {
    const std::optional<Name> name = tx.names.find(asked->id);
    if (name && is_due(tx, *name)) forget_if_done(tx, *name, progress.counts);
  }
  for (size_t count = 0; count < kOldNamesPerSlice && !progress.doubtful; ++count) {
    const std::optional<Name> name = progress.next(tx);
    if (!name) break;
    if (!is_due(tx, *name)) {
      ++progress.counts.kept;
    } else if (parts_.kernel.may_be_in_use(name->node) && name->state.is_idle() &&
               Tree::is_empty(tx, name->node)) {
      progress.doubtful = name;
    } else {
      forget_if_done(tx, *name, progress.counts);
    }
  }
  return progress;
}

// Only a regular file has a time of delivery. The time of the last change counts for it too, since a rename
// or a link gives an old receipt a new name.
bool OldNames::is_due(Transaction& tx, const Name& name) {
  const Node node = tx.nodes.get(name.node);
  if (node.ctime_ns > until_ns_ || !rights_.owns(node.attributes)) return false;
  if (node.is_regular()) {
    if (!node.is_at_rest()) return false;
    const std::optional<Version> shown = tx.versions.find(node.shown());
    if (shown && shown->delivered_ns > until_ns_) return false;
  } else if (reason_ == Reason::lifetime && parts_.claims.covers_directories()) {
    return false;
  }
  return !parts_.claims.covers(parts_.tree.path_of(tx, name));
}

// No wait needs to hear of it: a plain one had nothing left to do for the name, and a strict one claims it.
void OldNames::forget_if_done(Transaction& tx, const Name& name, Counts& counts) {
  if (!parts_.commands.can_forget(tx, name)) {
    ++counts.kept;
    return;
  }
  const Node directory = tx.nodes.get(name.parent);
  const Node node = tx.nodes.get(name.node);
  parts_.disposal.unlist(tx, name);
  // Or its directory, and the file under its other names, would be young again.
  Tree::restore_times(tx, directory);
  Tree::restore_times(tx, node);
  ++(node.is_directory() ? counts.directories : counts.files);
}

}  // namespace penstock::spool
