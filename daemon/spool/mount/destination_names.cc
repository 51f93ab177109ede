#include "spool/mount/destination_names.h"

#include <sys/stat.h>

#include "spool/mount/node_stat.h"
#include "spool/view/destination_listing.h"

namespace penstock::spool {

Result<NodeStat> DestinationNames::status_of(Call& call, const Found& found, bool is_lookup) {
  std::optional<uint32_t> links;
  const std::optional<NodeStat> foreign =
      TRY(ledger_.transact([&](Transaction& tx) REQUIRES(spool_lock) -> std::optional<NodeStat> {
        const ForeignNode* const node = foreign_.find(found.node);
        const bool has_file = found.seen && !S_ISDIR(found.seen->attributes.mode);
        if (has_file && (node != nullptr || is_drained(tx))) links = parts_.view.links.of(tx, *found.seen);
        if (node == nullptr) return std::nullopt;
        if (is_lookup) parts_.kernel.note_lookup(tx, node->status());
        return node->status();
      }));
  NodeStat status =
      foreign ? *foreign
              : TRY(is_lookup ? parts_.own.lookup(call, found.node, ".") : parts_.own.stat(call, found.node));
  status.links = links.value_or(status.links);
  return status;
}

Result<NodeStat> DestinationNames::lookup(Call& call, Id parent, std::string_view name) {
  if (name == "." || name == "..") {
    TRY(parts_.lookups.confirm(call, parent));
    const Id above = TRY(ledger_.transact(
        [&](Transaction& tx) REQUIRES(spool_lock) { return overlay_.parent_of(tx, parent); }));
    return status_of(call, {.node = name == "." ? parent : std::max(above, kRoot)}, true);
  }
  const Found found = TRY(parts_.lookups.find(call, parent, name));
  if (found.node == 0) return fail(ENOENT, "no such file");
  return status_of(call, found, true);
}

Result<NodeStat> DestinationNames::stat(Call& call, Id node) {
  SpoolLock lock(ledger_.mutex());
  const bool is_open = parts_.open_files.find(node) != nullptr;
  lock.unlock();
  // An open file stays the version that was opened.
  return status_of(call, is_open ? Found{.node = node} : TRY(parts_.lookups.confirm(call, node)), false);
}

Result<std::string> DestinationNames::read_link(Call& call, Id node) {
  TRY(parts_.lookups.confirm(call, node));
  {
    const SpoolLock lock(ledger_.mutex());
    if (const ForeignNode* const foreign = foreign_.find(node)) return foreign->seen.target;
  }
  return parts_.own.read_link(call, node);
}

std::unique_ptr<Listing> DestinationNames::list(Id directory) {
  return std::make_unique<DestinationListing>(parts_.view, directory);
}

/// The kernel has gone by a lookup that may be a second old.
Result<> DestinationNames::confirm_once(Call& call, Id node) {
  if (call.bookmark.looks && call.bookmark.looks->prepared.contains(node)) return {};
  const Found found = TRY(parts_.lookups.confirm(call, node));
  if (found.doubt && found.doubt->code == EACCES) return fail(*found.doubt);
  if (found.has_changed_rights) return fail(ESTALE, "it has changed at the destination");
  if (found.seen)
    TRY(ledger_.transact([&](Transaction& tx) REQUIRES(spool_lock) {
      parts_.view.links.note_sighting(tx, node, *found.seen);
    }));
  if (call.can_park()) Looks::of(call).prepared.insert(node);
  return {};
}

Result<> DestinationNames::adopt(Id node) {
  return ledger_.transact([&](Transaction& tx) REQUIRES(spool_lock) { return overlay_.adopt(tx, node); });
}

Result<NodeStat> DestinationNames::set_attributes(Call& call, Id id, const AttributeChange& change) {
  TRY(confirm_once(call, id));
  TRY(adopt(id));
  return parts_.own.set_attributes(call, id, change);
}

/// `cp -r run M/`, the destination loses `run`, and `mkdir M/run`. The receipts below it stay, so that
/// `wait --strict` still fails. Returns 0 if there is no such directory.
Result<Id> DestinationNames::make_again(Transaction& tx, const Call& call, Id parent, std::string_view text,
                                        uint32_t mode) {
  std::optional<Name> name = tx.names.child(parent, text);
  if (!name || !overlay_.is_masked(tx, *name)) return 0;
  Node node = tx.nodes.get(name->node);
  if (!node.is_directory() || Tree::is_empty(tx, node.id)) return 0;
  const Node made = new_node(tx, call, mode);
  node.attributes = made.attributes;
  node.unmasked_permissions = made.unmasked_permissions;
  node.ctime_ns = made.ctime_ns;
  node.is_foreign = node.group_chosen = false;
  node.other_subdirectories = -int64_t{node.subdirectories};
  Tree::inherit_group(tx, parent, node);
  Tree::save(tx, node);
  Tree::set_standing(tx, name->id, Standing::usual);
  name->state.start_over();
  parts_.planner.added(tx, std::move(*name), node);
  return node.id;
}

Result<NodeStat> DestinationNames::make(Call& call, Id parent, std::string_view text, uint32_t mode,
                                        std::string_view target) {
  if (S_ISDIR(mode)) {
    const Id again = TRY(ledger_.change(
        [&](Transaction& tx) REQUIRES(spool_lock) { return make_again(tx, call, parent, text, mode); }));
    if (again != 0) return parts_.own.lookup(call, again, ".");
  }
  TRY(parts_.files.prepare_creation(call, parent, text));
  const NodeStat made = TRY(parts_.own.make(call, parent, text, mode, target));
  const SpoolLock lock(ledger_.mutex());
  if (S_ISDIR(mode)) parts_.view.creations.note_new_directory(made.node);
  return made;
}

/// A file that gets a name which matches `hold` is fetched into the spool.
Result<> DestinationNames::prepare_withheld(Call& call, Id node, Id parent, std::string_view text) {
  const bool is_needed = TRY(ledger_.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<bool> {
    TRY(overlay_.adopt(tx, parent));
    return TRY(parts_.tree.check_name(tx, parent, text)).is_withheld;
  }));
  return is_needed ? parts_.remote.learn_digests(call, node) : Result<>();
}

Result<NodeStat> DestinationNames::link(Call& call, Id id, Id parent, std::string_view text) {
  TRY(confirm_once(call, id));
  TRY(adopt(id));
  TRY(prepare_withheld(call, id, parent, text));
  TRY(parts_.files.prepare_creation(call, parent, text));
  return parts_.own.link(call, id, parent, text);
}

/// What the kernel was last told of a name; 0 for nothing.
Result<Id> DestinationNames::node_at(Id parent, std::string_view text) {
  return ledger_.transact([&](Transaction& tx)
                              REQUIRES(spool_lock) { return overlay_.last_known(tx, parent, text); });
}

bool DestinationNames::allows_deleting(Transaction& tx) const {
  return parts_.view.inquiries.allows_deleting().value_or(tx.meta().allow_delete);
}

Result<> DestinationNames::check_empty(Call& call, Id directory) {
  constexpr Id kLastDot = 2;
  const auto [keeps_removed, is_own] = TRY(ledger_.transact([&](Transaction& tx) {
    return std::pair(!allows_deleting(tx),
                     !tx.nodes.find(directory).value_or(Node{.is_foreign = true}).is_foreign);
  }));
  std::unique_ptr<Listing>& listing = Looks::of(call).listing;
  using Purpose = DestinationListing::Purpose;
  if (!listing)
    listing = std::make_unique<DestinationListing>(parts_.view, directory,
                                                   keeps_removed ? Purpose::removing : Purpose::reading);
  const Result<std::vector<DirectoryEntry>> entries = listing->read(call, kLastDot, 1);
  if (must_wait(entries)) return fail(entries.error());
  listing.reset();
  // The receiver removes no directory that has anything in it, so one of this mount can go by the ledger.
  if (!entries)
    return is_own && (entries.error().code == EIO || entries.error().code == EACCES) ? Result<>()
                                                                                     : fail(entries.error());
  if (!entries->empty()) return fail(ENOTEMPTY, "the directory is not empty");
  return ledger_.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<> {
    for (const Name& name : tx.names.children_by_age(directory, 0, INT64_MAX)) TRY(overlay_.evict(tx, name));
    return {};
  });
}

/// For a node whose name is about to be removed or replaced.
Result<> DestinationNames::prepare_removal(Call& call, Id node) {
  const Attributes attributes = TRY(ledger_.transact(
      [&](Transaction& tx) REQUIRES(spool_lock) { return overlay_.attributes_of(tx, node); }));
  if (S_ISDIR(attributes.mode)) TRY(check_empty(call, node));
  return adopt(node);
}

Result<> DestinationNames::remove(Call& call, Id parent, std::string_view text) {
  const Id node = TRY(node_at(parent, text));
  if (node == 0) return fail(ESTALE, "the name is no longer known");
  TRY(confirm_once(call, node));
  TRY(ledger_.transact([&](Transaction& tx) -> Result<> {
    const std::optional<Node> own = tx.nodes.find(node);
    // A link that this mount has yet to make there is its own.
    const bool is_foreign =
        !own || (own->is_foreign && tx.names.child(parent, text).value_or(Name()).state.is_promised());
    if (is_foreign && !allows_deleting(tx)) return fail(EPERM, "the export does not set allow_delete");
    return {};
  }));
  TRY(prepare_removal(call, node));
  TRY(parts_.own.remove(call, parent, text));
  const SpoolLock lock(ledger_.mutex());
  parts_.view.links.note_removal(node);
  return {};
}

Result<> DestinationNames::rename(Call& call, Id parent, std::string_view text, Id new_parent,
                                  std::string_view new_text, bool replace) {
  const Id node = TRY(node_at(parent, text));
  if (node == 0) return fail(ESTALE, "the name is no longer known");
  TRY(confirm_once(call, node));
  const Id victim = TRY(node_at(new_parent, new_text));
  if (victim != 0) {
    TRY(confirm_once(call, victim));
    if (!replace) return fail(EEXIST, "the new name exists");
    TRY(prepare_removal(call, victim));
  }
  TRY(adopt(node));
  TRY(prepare_withheld(call, node, new_parent, new_text));
  if (victim == 0) TRY(parts_.files.prepare_creation(call, new_parent, new_text));
  TRY(parts_.own.rename(call, parent, text, new_parent, new_text, replace));
  const SpoolLock lock(ledger_.mutex());
  if (victim != node) parts_.view.links.note_removal(victim);
  return {};
}

}  // namespace penstock::spool
