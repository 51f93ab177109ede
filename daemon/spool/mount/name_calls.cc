#include "spool/mount/name_calls.h"

#include <utility>

#include "base/crash_point.h"
#include "base/path.h"
#include "spool/mount/node_stat.h"
#include "spool/names/owners.h"
#include "spool/names/tree_walk.h"
#include "spool/queue/residue.h"
#include "spool/store/versions.h"

namespace penstock::spool {
namespace {

/// Names have larger ids than these.
constexpr Id kDotPosition = 1;
constexpr Id kDotDotPosition = 2;

constexpr uint64_t kMostRescuedBytes = 16 * kMiB;

Result<Name> existing(Transaction& tx, Id parent, std::string_view text) {
  if (text.size() > kMaxNameBytes) return fail(ENAMETOOLONG, "the name is too long");
  std::optional<Name> name = tx.names.child(parent, text);
  if (name) return std::move(*name);
  TRY(Tree::directory(tx, parent));
  return fail(ENOENT, "no such file");
}

Result<> check_removable(Transaction& tx, const Name& name) {
  const Node node = tx.nodes.get(name.node);
  if (node.is_directory() && !Tree::is_empty(tx, node.id))
    return fail(ENOTEMPTY, "the directory is not empty");
  return check_not_being_put(tx, node);
}

bool is_synced_and_undelivered(Transaction& tx, const Name& name) {
  const std::optional<Version> sealed = tx.versions.find(tx.nodes.get(name.node).sealed);
  return sealed && sealed->synced && !sealed->is_delivered();
}

/// The names in the ledger. Their ids are their positions, so it keeps nothing between two reads.
class OwnListing final : public Listing {
 public:
  OwnListing(Ledger& ledger, Tree& tree, Id directory)
      : ledger_(ledger), tree_(tree), directory_(directory) {}

  Result<std::vector<DirectoryEntry>> read(Call& /*call*/, Id position, size_t most) override {
    return ledger_.transact([&](Transaction& tx) {
      std::vector<DirectoryEntry> entries;
      const auto add = [&](Id at, std::string text, Id id) {
        const Node node = tx.nodes.find(id).value_or(Node{.id = id, .attributes = {.mode = S_IFDIR}});
        if (position < at) entries.push_back({at, std::move(text), node.inode(), node.attributes.mode});
      };
      add(kDotPosition, ".", directory_);
      add(kDotDotPosition, "..", std::max(tree_.parent_of_directory(tx, directory_), kRoot));
      for (Name& name : tx.names.children_by_age(directory_, position, most))
        add(name.id, std::move(name.text), name.node);
      return entries;
    });
  }

 private:
  Ledger& ledger_;
  Tree& tree_;
  const Id directory_;
};

}  // namespace

void NameCalls::on_progress(std::function<void()> listener) {
  const SpoolLock lock(parts_.ledger.mutex());
  parts_.ledger.mutex().set_listener(std::move(listener));
}

Result<NodeStat> NameCalls::status_of(Transaction& tx, Id node) {
  return stat_of(tx, parts_.options, parts_.open_files, node);
}

/// For a node that the kernel will remember.
Result<NodeStat> NameCalls::introduce(Transaction& tx, Id node) {
  const NodeStat found = TRY(status_of(tx, node));
  parts_.kernel.note_lookup(tx, found);
  return found;
}

Result<NodeStat> NameCalls::lookup(Call& /*call*/, Id parent, std::string_view name) {
  return parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<NodeStat> {
    if (name == ".") return introduce(tx, parent);
    if (name != "..") return introduce(tx, TRY(existing(tx, parent, name)).node);
    TRY(Tree::directory(tx, parent));
    return introduce(tx, std::max(parts_.tree.parent_of_directory(tx, parent), kRoot));
  });
}

Result<NodeStat> NameCalls::stat(Call& /*call*/, Id node) {
  return parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<NodeStat> {
    if (const std::optional<NodeStat> removed = parts_.kernel.removed(node)) return *removed;
    return status_of(tx, node);
  });
}

Result<NodeStat> NameCalls::set_attributes(Call& /*call*/, Id id, const AttributeChange& change) {
  return parts_.ledger.change([&](Transaction& tx) REQUIRES(spool_lock) -> Result<NodeStat> {
    Node node = TRY(parts_.open_files.live_node(tx, id));
    TRY(check_not_being_put(tx, node));
    Attributes& attributes = node.attributes;
    const Attributes before = attributes;
    attributes = {(before.mode & S_IFMT) | (change.permissions.value_or(before.mode) & ALLPERMS),
                  change.uid.value_or(before.uid), change.gid.value_or(before.gid),
                  change.atime_ns.value_or(before.atime_ns), change.mtime_ns.value_or(before.mtime_ns)};
    node.ctime_ns = tx.now_ns();
    // Even the same mode or group is news to a destination that has handed down its own.
    const bool is_news =
        (change.permissions && node.unmasked_permissions) || (change.gid && !node.group_chosen);
    if (change.permissions) node.unmasked_permissions.reset();
    if (change.gid) node.group_chosen = true;
    if (attributes.uid != before.uid) note_chown(node, before.uid);
    Tree::save(tx, node);
    if (const auto sealed = node.draft == 0 ? tx.versions.find(node.sealed) : std::nullopt;
        sealed && sealed->mtime_ns != attributes.mtime_ns) {
      note_retiming(tx, parts_.tree, *sealed);
      Versions::set_time(tx, sealed->id, attributes.mtime_ns);
    }
    if (attributes != before || is_news) parts_.planner.attributes_changed(tx, node);
    if (OpenFile* const file = parts_.open_files.find(id)) {
      tx.after_commit([file, mode = attributes.mode]() REQUIRES(spool_lock) {
        file->modified_ns.reset();
        file->may_set_id = (mode & (S_ISUID | S_ISGID)) != 0;
      });
    }
    NodeStat changed = TRY(status_of(tx, id));
    changed.attributes = attributes;
    return changed;
  });
}

Result<std::string> NameCalls::read_link(Call& /*call*/, Id node) {
  return parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<std::string> {
    return TRY(parts_.open_files.live_node(tx, node)).target;
  });
}

std::unique_ptr<Listing> NameCalls::list(Id directory) {
  return std::make_unique<OwnListing>(parts_.ledger, parts_.tree, directory);
}

Result<NodeStat> NameCalls::make(Call& call, Id parent, std::string_view text, uint32_t mode,
                                 std::string_view target) {
  return parts_.ledger.change([&](Transaction& tx) REQUIRES(spool_lock) -> Result<NodeStat> {
    TRY(parts_.tree.check_free(tx, parent, text));
    Node node = new_node(tx, call, mode);
    node.target = target;
    node.size_bytes = target.size();
    Name name = Tree::add(tx, parent, text, node);
    if (call.is_blind) Tree::set_standing(tx, name.id, Standing::blind);
    parts_.planner.added(tx, std::move(name), node);
    return introduce(tx, node.id);
  });
}

/// An open file whose name goes would find its data gone. A small one is fetched into the spool first. For
/// any other, and if that fails, the receiver keeps it, unless it is of an older release.
NameCalls::Rescue NameCalls::rescue_for(Transaction& tx, const Name& name) {
  if (parts_.open_files.find(name.node) == nullptr) return {};
  const Node node = tx.nodes.get(name.node);
  if (node.links > 1 || node.is_foreign || !Versions::rests_on_delivered(tx, node)) return {};
  if (!tx.meta().capabilities.has(Capability::blocks))
    return {node.id, RemoteBlocks::Wait::until_stall_timeout};
  const bool is_small = node.size_bytes <= std::min(kMostRescuedBytes, parts_.account.free_bytes() / 4);
  return {is_small ? node.id : 0};
}

/// Call it just before a name goes, for those who have its node open.
Result<> NameCalls::keep_for_users(Transaction& tx, const Name& name) {
  if (parts_.open_files.find(name.node) != nullptr) parts_.kept_files.keep_for_readers(tx, name);
  if (parts_.kernel.may_be_in_use(name.node) && tx.nodes.get(name.node).links == 1)
    parts_.kernel.note_removal(tx, TRY(status_of(tx, name.node)));
  return {};
}

Result<> NameCalls::rescue(Call& call, const Rescue& rescue) {
  if (rescue.node == 0 || call.bookmark.tried_rescue) return {};
  const Result<Handle*> reader = parts_.files.open_at_home(call, rescue.node, rescue.wait);
  if (must_wait(reader)) return fail(reader.error());
  if (call.can_park()) call.bookmark.tried_rescue = true;
  if (!reader) return call.check_wanted();
  parts_.files.release(call, *reader);
  return {};
}

/// Runs `action` with the node's content, if there is a node, durably in the spool: it may become the only
/// copy.
Result<> NameCalls::keeping_content_of(Call& call, Id node, const std::function<Result<>()>& action) {
  if (node == 0) return action();
  Handle* const reader = TRY(parts_.files.open_at_home(call, node, RemoteBlocks::Wait::until_stall_timeout));
  Result<> result = parts_.handles.sync_content(call, node);
  if (result) result = action();
  parts_.files.release(call, reader);
  return result;
}

Result<NodeStat> NameCalls::link(Call& call, Id id, Id parent, std::string_view text) {
  // A withheld name cannot be made at the destination now, and later its twin may be gone from there. The
  // same goes for the file on which a change builds.
  const bool needs_content =
      TRY(parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<bool> {
        const Node node = TRY(parts_.open_files.live_node(tx, id));
        const bool has_changed = node.shown() != node.receipt && Versions::rests_on_delivered(tx, node);
        return node.is_regular() &&
               (has_changed || TRY(parts_.tree.check_name(tx, parent, text)).is_withheld);
      }));
  TRY(keeping_content_of(call, needs_content ? id : 0, [&] {
    return parts_.ledger.change([&](Transaction& tx) REQUIRES(spool_lock) -> Result<> {
      Node node = TRY(parts_.open_files.live_node(tx, id));
      TRY(check_not_being_put(tx, node));
      TRY(parts_.tree.check_free(tx, parent, text));
      Name name = Tree::add_link(tx, parent, text, node);
      if (call.is_blind) Tree::set_standing(tx, name.id, Standing::blind);
      parts_.planner.added(tx, std::move(name), node);
      return {};
    });
  }));
  return lookup(call, id, ".");
}

Result<> NameCalls::remove(Call& call, Id parent, std::string_view text) {
  const Rescue needed =
      TRY(parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<Rescue> {
        return rescue_for(tx, TRY(existing(tx, parent, text)));
      }));
  TRY(rescue(call, needed));
  TRY(parts_.ledger.change([&](Transaction& tx) REQUIRES(spool_lock) -> Result<> {
    const Name name = TRY(existing(tx, parent, text));
    TRY(check_removable(tx, name));
    TRY(keep_for_users(tx, name));
    parts_.renames.remove(tx, name, call.user());
    return {};
  }));
  crash_point("spool.after_remove");
  return {};
}

Result<> NameCalls::rename(Call& call, Id parent, std::string_view text, Id new_parent,
                           std::string_view new_text, bool replace) {
  Rescue victim_needed;
  Id must_be_durable = 0;
  Id must_be_local = 0;
  Id goes_under_old_name = 0;
  TRY(parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<> {
    const Name name = TRY(existing(tx, parent, text));
    const Node node = tx.nodes.get(name.node);
    if (node.is_directory() && RenamePlanner::is_sent_under_old_name(tx, name, call.user()))
      goes_under_old_name = node.id;
    const Id file = node.is_regular() ? node.id : 0;
    if (TRY(parts_.tree.check_name(tx, new_parent, new_text)).is_withheld) must_be_local = file;
    if (const std::optional<Name> victim = tx.names.child(new_parent, new_text)) {
      victim_needed = rescue_for(tx, *victim);
      if (is_synced_and_undelivered(tx, *victim)) must_be_durable = file;
    }
    return {};
  }));
  TRY(rescue(call, victim_needed));
  if (goes_under_old_name != 0) TRY(enqueue_below(call, goes_under_old_name));
  if (must_be_durable != 0) TRY(parts_.handles.sync_content(call, must_be_durable));
  // A mount that shows the destination has said that the new name is free.
  const Unseen unseen =
      parts_.options.shows_destination && (call.is_blind || !replace) ? Unseen::spare : Unseen::replace;
  return keeping_content_of(call, must_be_local, [&] {
    return move_name(call, {parent, text, new_parent, new_text, replace, unseen});
  });
}

/// Enqueues what is settling in a directory that is about to be renamed. It goes by the directory's names if
/// those are few, and else by all that are settling.
Result<> NameCalls::enqueue_below(Call& call, Id directory) {
  const Id ticket = parts_.ledger.ids().next();
  const auto enqueue = [&](Transaction& tx, const Name& name) {
    if (tx.nodes.get(name.node).is_directory()) {
      if (!parts_.tree.is_withheld(tx, name)) parts_.planner.enqueue_directory(tx, name.node);
    } else {
      parts_.planner.enqueue(tx, name.id);
    }
  };
  const bool has_more = TRY(parts_.ledger.transact([&](Transaction& tx) {
    TreeWalk walk(directory);
    for (size_t count = 0; count < Ledger::kRowsPerSlice / 4; ++count) {
      const std::optional<Name> name = walk.next(tx);
      if (!name) return false;
      if (name->state.will_bring(ticket)) enqueue(tx, *name);
    }
    return true;
  }));
  if (!has_more) return {};
  Name last;
  return parts_.ledger.in_slices([&](Transaction& tx) {
    const std::string path = parts_.tree.place_of_directory(tx, directory).path;
    const std::vector<Name> page = tx.names.bringing(ticket, last, Ledger::kRowsPerSlice);
    for (const Name& name : page) {
      if (is_within(parent_of(parts_.tree.path_of(tx, name)), path)) enqueue(tx, name);
    }
    if (page.empty()) return false;
    call.step_aside();
    tx.after_commit([&last, name = page.back()] { last = name; });
    return true;
  });
}

Result<> NameCalls::move_name(Call& call, const Move& move) {
  const Id directory = TRY(parts_.ledger.change(
      [&](Transaction& tx) REQUIRES(spool_lock) { return record_move(tx, move, call.user()); }));
  crash_point("spool.after_rename");
  // The name has moved, whatever becomes of this. If the ledger fails, the next start makes up for it.
  if (directory != 0) std::ignore = reschedule_below(call, directory);
  return {};
}

/// Returns the directory that needs reschedule_below(), or 0.
Result<Id> NameCalls::record_move(Transaction& tx, const Move& move, User user) {
  const Name name = TRY(existing(tx, move.parent, move.text));
  const Node node = tx.nodes.get(name.node);
  TRY(check_not_being_put(tx, node));
  const std::optional<Name> victim = tx.names.child(move.new_parent, move.new_text);
  if (victim) {
    if (!move.replace) return fail(EEXIST, "the new name exists");
    if (victim->node == node.id) return 0;
    if (tx.nodes.get(victim->node).is_directory() != node.is_directory())
      return fail(node.is_directory() ? ENOTDIR : EISDIR, "the new name is of another type");
    TRY(check_removable(tx, *victim));
    TRY(keep_for_users(tx, *victim));
  }
  const Place from = parts_.tree.place_of(tx, name);
  TRY(parts_.renames.rename(tx, name, move.new_parent, move.new_text, victim, user, move.unseen));
  if (!node.is_directory()) return 0;
  const Place to = parts_.tree.place_of_directory(tx, node.id);
  // During another walk, this directory may be leaving the part that it has yet to reach.
  if (from.is_withheld == to.is_withheld && from.looks_temporary == to.looks_temporary && reschedulings_ == 0)
    return 0;
  tx.after_commit([this]() REQUIRES(spool_lock) { ++reschedulings_; });
  return node.id;
}

/// After `mv run.part run`, the files in it are no longer withheld. There may be a million, so this takes
/// slices.
Result<> NameCalls::reschedule_below(Call& call, Id directory) {
  TreeWalk committed(directory);
  Result<> done = parts_.ledger.in_slices([&](Transaction& tx) {
    TreeWalk walk = committed;
    for (size_t count = 0; count < Ledger::kRowsPerSlice; ++count) {
      const std::optional<Name> name = walk.next(tx);
      if (!name) return false;
      if (!name->state.is_idle()) parts_.planner.schedule(tx, *name, tx.nodes.get(name->node));
    }
    call.step_aside();
    tx.after_commit([&committed, walk] { committed = walk; });
    return true;
  });
  const SpoolLock lock(parts_.ledger.mutex());
  --reschedulings_;
  return done;
}

Result<> NameCalls::sync(Call& call) {
  call.step_aside();
  return parts_.ledger.sync();
}

Usage NameCalls::usage() {
  const SpoolLock lock(parts_.ledger.mutex());
  return {parts_.account.used_bytes(), parts_.account.free_bytes()};
}

}  // namespace penstock::spool
