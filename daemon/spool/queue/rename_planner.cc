#include "spool/queue/rename_planner.h"

#include <algorithm>

#include "base/text.h"
#include "spool/names/owners.h"
#include "spool/names/tree_walk.h"
#include "spool/queue/conflicts.h"
#include "spool/queue/hidden_directories.h"
#include "spool/queue/preconditions.h"
#include "spool/queue/queue.h"
#include "spool/queue/residue.h"
#include "spool/store/versions.h"

namespace penstock::spool {
namespace {

RemoteOwnership ownership_of(const Name& name) {
  return name.state.is_promised() ? RemoteOwnership::sure : name.replaces_remote;
}

/// The node's last step, if that is a rename which is refused, settling or a barrier, and so may still be
/// changed.
std::optional<Step> open_rename(Transaction& tx, Id node) {
  std::optional<Step> last = tx.steps.last_change_of(node);
  const bool is_open = last && last->kind == OperationKind::rename && !last->in_flight && !last->maybe_done &&
                       (last->is_blocked() || last->is_delayed() || last->is_barrier()) &&
                       latest_near(tx, last->path)->id == last->id;
  return is_open ? last : std::nullopt;
}

bool has_blocked_step_within(Transaction& tx, const std::string& path) {
  return std::ranges::any_of(
      std::array{PathRange::only(path), PathRange::below(path)},
      [&](const PathRange& range) { return !tx.steps.blocked({range.low}, range.high, 1).empty(); });
}

void forget_former_owners_within(Transaction& tx, Id directory) {
  if (!tx.nodes.any_directory_given_away()) return;
  forget_former_owners(tx, directory);
  for (TreeWalk walk(directory); const std::optional<Name> below = walk.next(tx);)
    forget_former_owners(tx, below->node);
}

/// The oldest change that a file under this name has yet to deliver, or 0.
Id oldest_change_of(Transaction& tx, const Name& name) {
  const Node node = tx.nodes.get(name.node);
  // A held or lost version has no change id. It is younger than its node.
  return node.draft != 0 || node.state == FileState::lost ? older_of(node.id, node.missing_since)
                                                          : oldest_closed_change(tx, name);
}

/// `rm -r done; mv new done`, and the export keeps `done`. A receiver that cannot merge the two would refuse
/// a rename, so the files go straight into it.
bool must_merge_file_by_file(Transaction& tx, const std::string& path) {
  return !tx.meta().capabilities.has(Capability::merge) && will_be_kept(tx, path, kLastId);
}

}  // namespace

bool RenamePlanner::is_sent_under_old_name(Transaction& tx, const Name& directory, User user) {
  if (directory.is_hidden()) return false;
  if (directory.state.is_promised()) return true;
  // `rm -r ckpt; mv new ckpt`: while ckpt goes, `new` must be there to be seen.
  return tx.meta().allow_delete && tx.steps.last_waiting_removal(user.uid) > directory.id;
}

void RenamePlanner::remove(Transaction& tx, const Name& name, User user) {
  removed_.take_leave(tx, name, RemovedNames::Cause::removal);
  // `mv new done` is refused; `rm -r done` must not wait for it.
  const std::optional<Step> first = tx.steps.first_change_of(name.node);
  const bool is_refused = first && S_ISDIR(first->attributes.mode) && is_revealing_rename(*first) &&
                          first->is_blocked() && !first->in_flight && !first->maybe_done &&
                          first->path == tree_.path_of(tx, name);
  finish_removal(tx, name.id, user);
  if (is_refused) divert_to_incomplete(tx, tx.steps.get(first->id));
}

/// Returns the victim's oldest change, or 0. Whoever waits for that waits for what replaces it.
Id RenamePlanner::displace(Transaction& tx, const Name& victim, Id successor, User user) {
  const std::optional<Version> shown = tx.versions.find(tx.nodes.get(successor).shown());
  Id change = 0;
  if (!shown || shown->status == VersionStatus::sealed) {
    change = removed_.take_leave(tx, victim, RemovedNames::Cause::replacement);
  } else {
    // A doubtful file displaces no good one: after `mv held f`, the old f is still delivered.
    change = oldest_closed_change(tx, victim);
    if (const Id since = tx.nodes.get(victim.node).missing_since) Tree::note_missing(tx, successor, since);
    planner_.enqueue(tx, victim.id);
  }
  finish_removal(tx, victim.id, user);
  return change;
}

/// `penstock wait & ln f g; rm f`: whoever waits for the content of f now waits for g.
void RenamePlanner::pass_on_change(Transaction& tx, const Name& leaving, const std::string& path) {
  const Id oldest_change = oldest_change_of(tx, leaving);
  if (oldest_change == 0) return;
  std::optional<Name> heir = tx.names.other_link_owing_content(leaving);
  if (heir && !leaving.state.is_idle()) {
    heir->state.note_change(leaving.state.change_id(), leaving.state.changed_ns());
    Tree::save_state(tx, *heir);
  }
  if (!heir) heir = tx.names.other_link(leaving);
  if (heir) tx.note({path, tree_.path_of(tx, *heir), heir->id, heir->node, false, oldest_change});
}

void RenamePlanner::finish_removal(Transaction& tx, Id name_id, User user) {
  const Name name = tx.names.get(name_id);
  const Node node = tx.nodes.get(name.node);
  const std::string path = tree_.path_of(tx, name);
  RemoteOwnership ownership = ownership_of(name);
  if (node.links > 1) pass_on_change(tx, name, path);
  if (name.state.is_promised()) {
    // `ln f g; rm f`: g is made from f while the destination still has that.
    for (const Name& other : node.links > 1 ? tx.names.links_owing_content(node.id) : std::vector<Name>()) {
      if (other.id != name.id) planner_.enqueue(tx, other.id);
    }
    if (std::optional<Step> step = open_rename(tx, node.id);
        step && step->name == name.id && !is_detour(*step) &&
        !(node.is_directory() && is_revealing_rename(*step))) {
      ownership = step->replaces;
      step->user = user;
      // The receiver may have refused the rename because it found something else at the source.
      const auto of_source = step->error.code == ENOENT ? RemoteOwnership::doubtful : RemoteOwnership::sure;
      note_departure(tx, node, step->source, step->id);
      Queue::make_removal(tx, *step, step->source, of_source, tx.due_in(options_.settle));
    }
    note_departure(tx, node, path, tx.next_id());
  }
  planner_.enqueue_removal(tx, {path, name.parent, ownership, node.attributes, user});
  tree_.remove(tx, name);
}

Result<> RenamePlanner::rename(Transaction& tx, const Name& moving, Id parent, std::string_view text,
                               const std::optional<Name>& victim, User user, Unseen unseen) {
  const Origin from{tree_.path_of(tx, moving), moving.parent};
  const Place to = TRY(tree_.check_name(tx, parent, text));
  const bool is_directory = tx.nodes.get(moving.node).is_directory();
  const Id victims_change = victim ? displace(tx, *victim, moving.node, user) : 0;
  if (is_directory && has_blocked_step_within(tx, from.path)) withdrawal_.withdraw_below(tx, from.path);
  const bool was_blocked = withdrawal_.withdraw(tx, moving.node);

  Name name = tx.names.get(moving.id);
  Node node = tx.nodes.get(name.node);
  if (name.state.is_promised() && to.is_withheld && is_directory) {
    return fail(EPERM, "{} is at the destination already, so it cannot take a name that matches `hold`",
                printable(from.path));
  }
  // `touch t; killed_writer > t; mv t f`: the empty version must not take the place of a good f.
  const bool is_placeholder = victim && node.draft != 0 && node.sealed != 0 && node.links == 1 &&
                              tx.versions.get(node.sealed).size_bytes == 0;
  if (to.is_withheld && !is_directory && Versions::rests_on_delivered(tx, node))
    return fail(EBUSY, "a part of it is only at the destination. Try again when it is closed and delivered.");
  // It also starts over if it may not appear under the new name, or its content was refused under the old and
  // needs nothing from there.
  const bool starts_over =
      !is_directory &&
      (is_placeholder || to.is_withheld ||
       (was_blocked && name.state.owes_content() && !Versions::rests_on_delivered(tx, node)));
  if (name.state.is_promised() && !starts_over) {
    // Content goes first, so that the new name never shows what the file held earlier.
    const std::optional<Step> open = open_rename(tx, node.id);
    if (name.state.owes_content() && (!open || open->is_barrier())) planner_.enqueue(tx, name.id);
    planner_.enqueue_directory(tx, parent);
  } else {
    if (name.state.is_promised()) note_departure(tx, node, from.path, tx.next_id());
    planner_.enqueue_removal(tx, {from.path, from.directory, ownership_of(name), node.attributes, user});
    name.state.start_over();
    name.replaces_remote = Planner::absorb_removal(tx, to.path, node);
    Tree::save_state(tx, name);
  }
  if (is_placeholder) {
    node.sealed = 0;
    Tree::save(tx, node);
  }

  // A link to the old name that is superseded and still waits must not appear any more.
  if (is_directory) tx.cancellations.add({.id = tx.next_id(), .path = from.path, .change_id = node.id});
  note_renaming(tx, node, unseen);
  tree_.move(tx, name.id, parent, text);
  if (is_directory) {
    const bool hides = name.state.is_promised() || (!to.is_withheld && !must_merge_file_by_file(tx, to.path));
    tree_.set_hidden(tx, name.id, hides);
  } else {
    Tree::set_standing(tx, name.id, unseen == Unseen::spare ? Standing::blind : Standing::usual);
  }
  name = tx.names.get(name.id);
  name.state.take_ticket(tx.next_id());
  // With the victim's time, so that `while :; do date > t; mv t f; done` does not keep f back for ever.
  if (victims_change != 0 && name.state.change_id() != 0)
    name.state.note_change(victims_change,
                           victim->state.is_idle() ? tx.now_ns() : victim->state.changed_ns());
  planner_.schedule(tx, name, node);
  const std::string path = tree_.path_of(tx, name);
  tx.note({from.path, path, name.id, node.id, is_directory, oldest_change_of(tx, tx.names.get(name.id))});
  if (name.state.is_promised()) {
    if (path != from.path) enqueue_rename(tx, name, from, user, victims_change);
    if (is_directory) enqueue_reveal(tx, tree_, name, tx.next_id());
  } else if (is_directory && user.uid != 0) {
    forget_former_owners_within(tx, node.id);
  }
  return {};
}

void RenamePlanner::enqueue_rename(Transaction& tx, const Name& name, const Origin& from, User user,
                                   Id victims_change) {
  const Node node = tx.nodes.get(name.node);
  Step step = planner_.step_for(tx, OperationKind::rename, name, node);
  step.source = from.path;
  step.user = user;
  step.change_id = older_of(step.change_id, victims_change);
  if (name.is_hidden()) step.gate = Gate::closed;
  if (name.standing == Standing::blind && !node.is_directory()) step.reach_bytes = 0;
  step.replaces = Planner::absorb_removal(tx, step.path, node);
  // An editor moves the old file aside and removes it a moment later.
  if (Tree::looks_temporary(name.text)) step.due = tx.due_in(options_.settle);
  // What the destination will have under the old name, so that a replay can recognise it under the new one.
  const std::optional<Step> upload = tx.steps.last_upload_of(node.id);
  step.version = upload ? upload->version : node.receipt;

  const std::optional<Step> open = open_rename(tx, node.id);
  const std::optional<Step> in_the_way = open ? latest_near(tx, step.path) : std::nullopt;
  if (!open || open->path != from.path || (in_the_way && in_the_way->id > open->id)) {
    add_directory_owners(tx, tree_, from.directory, StepEnd::source, step);
    Queue::append(tx, step);
    return;
  }
  if (open->source == step.path) {
    Queue::erase(tx, open->id);
  } else {
    step.id = open->id;
    step.source = open->source;
    std::ranges::copy_if(open->directory_owners, std::back_inserter(step.directory_owners),
                         &DirectoryOwner::of_source);
    step.change_id = older_of(step.change_id, open->change_id);
    step.changed_ns = open->changed_ns;
    Queue::rewrite(tx, step);
  }
  planner_.enqueue_removal(tx, {from.path, from.directory, open->replaces, node.attributes, user});
}

}  // namespace penstock::spool
