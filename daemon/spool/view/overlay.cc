#include "spool/view/overlay.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/path.h"
#include "spool/ledger/ledger.h"
#include "spool/names/tree_walk.h"
#include "spool/store/versions.h"
#include "spool/view/link_counts.h"

namespace penstock::spool {
namespace {

Failure no_longer_known() { return fail(ESTALE, "it is no longer known under its name"); }

/// One link stands for "not counted", on the file systems that do not.
int64_t other_subdirectories_of(const Node& directory, const Sighting& seen) {
  return seen.links < 2 ? INT32_MIN : int64_t{seen.links} - 2 - directory.subdirectories;
}

/// With several links, the mount's own change to another would change it.
int64_t ctime_to_go_by(const Sighting& seen) {
  return S_ISREG(seen.attributes.mode) && seen.links == 1 ? seen.ctime_ns : 0;
}

/// The mode that the receiver gives to what has `mode` in the mount.
uint32_t mode_there(uint32_t mode) { return S_ISDIR(mode) ? mode | S_IRWXU : mode & ~(S_ISUID | S_ISGID); }

}  // namespace

Id Overlay::parent_of(Transaction& tx, Id node) {
  if (const ForeignNode* const foreign = parts_.foreign.find(node)) return foreign->parent;
  return tx.names.oldest_of(node).value_or(Name()).parent;
}

Result<Attributes> Overlay::attributes_of(Transaction& tx, Id node) {
  if (const ForeignNode* const foreign = parts_.foreign.find(node)) return foreign->seen.attributes;
  return TRY(parts_.open_files.live_node(tx, node)).attributes;
}

Result<Route> Overlay::route_to(Transaction& tx, Id directory) {
  std::string rest;
  while (const ForeignNode* const foreign = parts_.foreign.find(directory)) {
    if (!foreign->has_name) return no_longer_known();
    rest = rest.empty() ? foreign->seen.name : join_path(foreign->seen.name, rest);
    directory = foreign->parent;
  }
  TRY(Tree::directory(tx, directory));
  const std::string above = parts_.tree.place_of_directory(tx, directory).path;
  return Route(tx, rest.empty() ? above : join_path(above, rest));
}

Id Overlay::last_known(Transaction& tx, Id parent, std::string_view text) const {
  const std::optional<Name> name = tx.names.child(parent, text);
  return name && !is_masked(tx, *name) ? name->node : parts_.foreign.child(parent, text);
}

Operation Overlay::operation_for(Transaction& tx, OperationKind kind, User user, Id node, bool is_on_child) {
  Operation operation{.kind = kind, .user = user};
  if (user.uid != 0) return operation;
  std::vector<DirectoryOwner>& owners = operation.provenance.directory_owners;
  for (uint16_t levels_up = is_on_child ? 1 : 0;
       node != 0 && owners.size() < Provenance::kMostDirectoryOwners; ++levels_up) {
    const Attributes attributes = attributes_of(tx, node).value_or(Attributes());
    if (operation.user.uid == 0) operation.user.uid = attributes.uid;
    if (operation.user.gid == 0) operation.user.gid = attributes.gid;
    if (attributes.uid != 0) owners.push_back({attributes.uid, levels_up});
    node = parent_of(tx, node);
  }
  // Any user but root keeps the group that is asked for.
  constexpr uint32_t kNobody = 65534;
  if (operation.user.uid == 0) operation.user.uid = kNobody;
  return operation;
}

bool Overlay::is_settled(Transaction& tx, const Name& name) const {
  if (!name.state.is_promised() || !name.state.is_idle() || name.is_hidden()) return false;
  const Node node = tx.nodes.get(name.node);
  if (node.is_directory()) return !tx.steps.first_change_of(node.id);
  return node.is_at_rest() && !parts_.open_files.is_unsealed(node.id);
}

bool Overlay::is_unmade(Transaction& tx, Id directory) {
  const std::optional<Name> name = tx.names.oldest_of(directory);
  if (!name) return false;
  const std::optional<Step> first = tx.steps.first_change_of(directory);
  return !name->state.is_promised() ||
         (first && first->kind == OperationKind::directory && !first->in_flight && !first->maybe_done);
}

bool Overlay::is_blind(Transaction& tx, Id directory) {
  return tx.names.oldest_of(directory).value_or(Name()).standing == Standing::blind &&
         is_unmade(tx, directory);
}

bool Overlay::matches(Transaction& tx, const Name& name, const Sighting& seen) {
  const Node node = tx.nodes.get(name.node);
  if (name.standing == Standing::refuted ||
      (node.attributes.mode & S_IFMT) != (seen.attributes.mode & S_IFMT))
    return false;
  if (node.is_directory()) return true;
  if (node.is_foreign && node.identity != seen.identity) return false;
  if (node.ctime_there_ns() != 0 && node.ctime_there_ns() != seen.ctime_ns) return false;
  // A listing tells no targets.
  if (!node.is_regular()) return seen.target.empty() || seen.target == node.target;
  return node.size_bytes == seen.size_bytes &&
         is_stored_as(node.attributes.mtime_ns, seen.attributes.mtime_ns);
}

bool Overlay::has_changes_below(Transaction& tx, Id directory) const {
  const bool is_idle =
      is_drained(tx) && tx.nodes.troubled({}, 1).empty() &&
      std::ranges::none_of(parts_.open_files.all(), [this](const auto& file) REQUIRES(spool_lock) {
        return parts_.open_files.is_unsealed(file.first);
      });
  if (is_idle) return false;
  TreeWalk walk(directory);
  for (size_t count = 0; count < Ledger::kRowsPerSlice; ++count) {
    const std::optional<Name> name = walk.next(tx);
    if (!name) return false;
    if (!is_settled(tx, *name) && !tx.nodes.get(name->node).is_local_only()) return true;
  }
  return true;
}

/// Whether the destination has yet to hear of a name right in the directory. In doubt it says yes.
bool Overlay::has_changes_in(Transaction& tx, Id directory) {
  constexpr size_t kMostSteps = 64;
  const std::string path = parts_.tree.place_of_directory(tx, directory).path;
  const PathRange below = PathRange::below(path);
  for (const StepEnd end : {StepEnd::path, StepEnd::source}) {
    const std::vector<Step> steps = tx.steps.descending(end, below.low, {below.high}, kMostSteps);
    const auto is_right_in = [&](const Step& step) {
      return penstock::parent_of(end == StepEnd::path ? step.path : step.source) == path;
    };
    if (steps.size() == kMostSteps || std::ranges::any_of(steps, is_right_in)) return true;
  }
  return tx.names.has_waiting_child(directory);
}

/// What was made through this mount keeps its owner and whatever else the receiver has only left out, unless
/// somebody has given it another owner there.
void Overlay::follow(Transaction& tx, Node node, const Sighting& seen, bool is_unchanged) {
  const uint32_t mode_before = node.attributes.mode;
  Attributes& attributes = node.attributes;
  if (node.is_foreign || !seen.has_stand_in_owner) attributes.uid = seen.attributes.uid;
  if (node.is_foreign || !seen.has_stand_in_group) attributes.gid = seen.attributes.gid;
  if (node.is_foreign || mode_there(attributes.mode) != seen.attributes.mode)
    attributes.mode = seen.attributes.mode;
  if (attributes.mode != mode_before) node.unmasked_permissions.reset();
  if (node.is_directory()) {
    if (node.identity != 0) node.identity = seen.identity;
    const int64_t others = other_subdirectories_of(node, seen);
    const bool differs =
        others != node.other_subdirectories || attributes.mtime_ns != seen.attributes.mtime_ns;
    if (differs && is_unchanged && !has_changes_in(tx, node.id)) {
      node.other_subdirectories = others;
      attributes.mtime_ns = seen.attributes.mtime_ns;
    }
    attributes.mtime_ns = std::max(attributes.mtime_ns, seen.attributes.mtime_ns);
  }
  if (node.is_foreign && node.is_regular() && is_unchanged) {
    node.seen_ctime_ns = ctime_to_go_by(seen);
    // The mount's own `touch` has arrived.
    if (std::exchange(node.seen_mtime_ns, seen.attributes.mtime_ns) != seen.attributes.mtime_ns)
      Versions::renew_unread(tx, node.sealed, Digest::of_unread(seen.identity, seen.attributes.mtime_ns));
  }
  const auto followed = [](const Node& one) {
    return std::tie(one.attributes, one.other_subdirectories, one.is_foreign, one.identity, one.seen_mtime_ns,
                    one.seen_ctime_ns);
  };
  if (followed(node) == followed(tx.nodes.get(node.id))) return;
  node.ctime_ns =
      node.seen_ctime_ns == seen.ctime_ns ? seen.ctime_ns : std::max(node.ctime_ns, seen.ctime_ns);
  Tree::save(tx, node);
}

bool Overlay::reconcile(Transaction& tx, const Name& name, const std::optional<Sighting>& seen,
                        bool is_unchanged) {
  Node node = tx.nodes.get(name.node);
  if (seen && matches(tx, name, *seen)) {
    // A directory that has been gone was made again by somebody else.
    node.is_foreign |= node.is_directory() && name.is_supplanted();
    Tree::set_standing(tx, name.id, Standing::usual);
    follow(tx, std::move(node), *seen, is_unchanged);
    return true;
  }
  if (name.is_supplanted()) return false;
  if (node.is_directory() && has_changes_below(tx, node.id)) return true;
  // A node is one file under all its names, so with one of them it gives up the others.
  for (const Name& own : tx.names.of(node.id))
    Tree::set_standing(tx, own.id, node.links > 1 ? Standing::refuted : Standing::supplanted);
  return false;
}

/// A top directory that only the receiving daemon may write to is how an export is usually made. All writing
/// is done as that daemon, so `root_mode` says who may have it done.
void Overlay::reconcile_root(Transaction& tx, Sighting seen, bool is_unchanged) {
  Node root = tx.nodes.get(kRoot);
  const bool is_daemons =
      seen.has_stand_in_owner && (seen.attributes.mode & (S_IRWXO | S_IWGRP)) == (S_IROTH | S_IXOTH);
  if (is_daemons)
    seen.attributes.mode = root.is_foreign ? S_IFDIR | parts_.options.root_mode : root.attributes.mode;
  if (seen.has_stand_in_owner) seen.attributes.uid = ::geteuid();
  if (seen.has_stand_in_group) seen.attributes.gid = ::getegid();
  if (is_daemons && root.is_foreign) {
    root.attributes = seen.attributes;
    Tree::save(tx, root);
  }
  root.is_foreign = !is_daemons;
  follow(tx, std::move(root), seen, is_unchanged);
}

Result<> Overlay::adopt(Transaction& tx, Id node_id) {
  if (tx.nodes.has(node_id)) return {};
  const ForeignNode* const found = parts_.foreign.find(node_id);
  if (found == nullptr || !found->has_name) return no_longer_known();
  const ForeignNode foreign = *found;
  const Sighting& seen = foreign.seen;
  Node node{.id = node_id,
            .attributes = seen.attributes,
            .ctime_ns = seen.ctime_ns,
            .size_bytes = seen.size_bytes,
            .target = seen.target,
            .group_chosen = seen.attributes.gid != 0,
            .is_foreign = true,
            .identity = seen.identity,
            .seen_mtime_ns = seen.attributes.mtime_ns,
            .seen_ctime_ns = ctime_to_go_by(seen)};
  if (!node.is_regular() && !node.is_directory() && !S_ISLNK(node.attributes.mode))
    return fail(EPERM, "a device, FIFO or socket at the destination can be changed only there");
  TRY(adopt(tx, foreign.parent));
  TRY(Tree::directory(tx, foreign.parent));
  if (const std::optional<Name> occupant = tx.names.child(foreign.parent, seen.name)) {
    if (!is_masked(tx, *occupant)) return no_longer_known();
    const Node displaced = tx.nodes.get(occupant->node);
    node.has_displaced_receipt =
        !displaced.is_foreign || displaced.stands_for_loss() || !Tree::is_empty(tx, displaced.id);

    TRY(evict(tx, *occupant));
  }
  if (node.is_directory()) node.other_subdirectories = other_subdirectories_of(node, seen);
  if (node.is_regular()) {
    node.sealed = node.receipt = tx.next_id();
    Versions::add(
        tx, {.id = node.sealed,
             .node = node.id,
             .status = VersionStatus::sealed,
             .blob_bytes = seen.allocated_bytes,
             .size_bytes = seen.size_bytes,
             .digest = seen.size_bytes == 0 ? Checksum().digest()
                                            : Digest::of_unread(seen.identity, seen.attributes.mtime_ns),
             .mtime_ns = seen.attributes.mtime_ns,
             .delivered_ns = tx.now_ns()});
  }
  Tree::add_foreign(tx, foreign.parent, seen.name, node);
  tx.after_commit([this, node_id]() REQUIRES(spool_lock) { parts_.foreign.erase(node_id); });
  return {};
}

Result<> Overlay::prepare_path(Transaction& tx, std::string_view path) {
  for (Id directory = kRoot; !path.empty();) {
    const std::string_view text = pop_component(path);
    const std::optional<Name> name = tx.names.child(directory, text);
    if (name && !is_masked(tx, *name)) {
      directory = name->node;
    } else if (path.empty()) {
      return name ? evict(tx, *name) : Result<>();
    } else {
      directory = parts_.foreign.child(directory, text);
      if (directory == 0) return {};
      TRY(adopt(tx, directory));
    }
  }
  return {};
}

Result<> Overlay::evict(Transaction& tx, const Name& name) {
  std::vector<Name> names;
  for (TreeWalk walk(name.node); std::optional<Name> below = walk.next(tx);)
    names.push_back(std::move(*below));
  names.push_back(name);
  const auto may_go = [&](const Name& one) REQUIRES(spool_lock) {
    return is_settled(tx, one) || tx.nodes.get(one.node).is_local_only();
  };
  if (!std::ranges::all_of(names, may_go))
    return fail(ENOTEMPTY, "a directory of that name still has undelivered files");
  const Node before = tx.nodes.get(name.parent);
  for (const Name& one : names) parts_.tree.remove(tx, one);
  Node directory = tx.nodes.get(name.parent);
  directory.other_subdirectories += before.subdirectories - directory.subdirectories;
  Tree::save(tx, directory);
  Tree::restore_times(tx, before);
  return {};
}

}  // namespace penstock::spool
