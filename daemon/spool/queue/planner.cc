#include "spool/queue/planner.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/path.h"
#include "spool/names/hidden_names.h"
#include "spool/names/link_target.h"
#include "spool/names/owners.h"
#include "spool/queue/conflicts.h"
#include "spool/queue/hidden_directories.h"
#include "spool/queue/queue.h"
#include "spool/queue/residue.h"

namespace penstock::spool {
namespace {

/// tar keeps an empty file of mode 0 in place of a symbolic link until the whole archive is unpacked.
constexpr int kPlaceholderFactor = 20;
constexpr size_t kMostVersionsOfBarrier = 64;

/// Files are due up to a tenth early, so that those which settle at about the same time share their syncs.
/// A directory is not, so its attributes still follow the files that were closed before they were set.
Due due_for(Transaction& tx, const Node& node, Duration delay) {
  const Due tenth = std::chrono::duration_cast<std::chrono::milliseconds>(delay).count() / 10;
  const Due grain = node.is_directory() ? 1 : std::clamp<Due>(tenth, 1, 100);
  return tx.due_in(delay) / grain * grain;
}

Duration waited(Transaction& tx, const Name& name) {
  return std::max(Duration(tx.now_ns() - name.state.changed_ns()), Duration(0));
}

bool can_publish(Transaction& tx, const Node& node) {
  if (!node.is_regular()) return !node.is_local_only();
  const std::optional<Version> sealed = tx.versions.find(node.sealed);
  // A delivered version that a draft has pushed out of the spool has nothing to add.
  return sealed && sealed->status == VersionStatus::sealed && (sealed->blob != 0 || node.draft == 0);
}

}  // namespace

/// `rm DONE; rewrite; touch DONE`: the old DONE must go, or it would announce data that is half rewritten.
bool Planner::is_marker_taken_back(Transaction& tx, const std::string& path, const Node& successor) const {
  if (!tx.meta().allow_delete || !successor.is_regular() || !tree_.is_marker(name_of(path))) return false;
  const Id removal = tx.steps.latest_at(StepEnd::path, path, kLastId);
  return removal != 0 &&
         (tx.names.newest_change() > removal ||
          !tx.steps.changes_by(successor.attributes.uid, {removal, kLastId}, kLastId, 1).empty());
}

void Planner::added(Transaction& tx, Name name, const Node& node) {
  const std::string path = tree_.path_of(tx, name);
  if (!is_marker_taken_back(tx, path, node)) name.replaces_remote = absorb_removal(tx, path, node);
  name.state.take_ticket(tx.next_id());
  // `cp a f; touch DONE; rm f; cp b f`: DONE now waits for the second f.
  if (const Id cancelled = node.is_directory() ? 0 : tx.cancellations.change_at(path)) {
    name.state.note_change(cancelled, tx.now_ns());
    if (node.draft != 0) Tree::note_missing(tx, node.id, cancelled);
  }
  // `chmod 600 f; ln f g; rm f`: the mode must arrive though the name that it was to go by has gone.
  if (node.links > 1 &&
      (tx.names.debts_of(node).attributes || tx.steps.has_kind(node.id, OperationKind::attributes))) {
    name.state.attributes_changed();
  }
  schedule(tx, std::move(name), node);
}

bool Planner::outlives_successor(Transaction& tx, const Step& step) {
  return step.is_barrier() && !step.is_blocked() && step.lane == Lane::small &&
         tx.steps.descending(StepEnd::path, step.path, {step.path, kLastId}, kMostVersionsOfBarrier).size() <
             kMostVersionsOfBarrier;
}

void Planner::sealed(Transaction& tx, const Node& node, Id closed_at) {
  // An unsent older version gives up its place in the queue, so a file that keeps changing does not starve.
  const std::optional<Step> last = node.links == 1 ? tx.steps.last_change_of(node.id) : std::nullopt;
  if (last && last->kind == OperationKind::file && !last->in_flight && !last->has_caller &&
      !outlives_successor(tx, *last)) {
    if (std::optional<Name> name = tx.names.find(last->name); name && !name->state.owes_content()) {
      name->state.attributes_passed();
      schedule(tx, *name, node);
      Queue::renew_upload(tx, *last, node);
      if (tree_.is_marker(name_of(last->path)))
        Queue::set_gate(tx, tx.steps.get(last->id), Gate::closed, closed_at);
      return;
    }
  }
  for (Name& name : tx.names.of(node.id)) {
    name.state.content_changed();
    name.state.note_change(node.missing_since != 0 ? node.missing_since : closed_at, tx.now_ns());
    name.state.take_ticket(closed_at);
    schedule(tx, std::move(name), node);
  }
}

void Planner::drafting(Transaction& tx, Node& node) {
  const std::optional<Version> sealed = tx.versions.find(node.sealed);
  if (!sealed || sealed->size_bytes > 0 || sealed->synced || node.links != 1) return;
  Name name = tx.names.oldest_of(node.id).value();
  if (!name.state.owes_content() || tx.steps.first_change_of(node.id)) return;
  node.sealed = name.state.is_promised() ? node.receipt : 0;
  name.state.content_given_up();
  name.state.end_turn();
  Tree::save_state(tx, name);
}

void Planner::attributes_changed(Transaction& tx, const Node& node) {
  // The mount's root has no name, so the export's own root keeps its attributes.
  for (Name& name : tx.names.of(node.id)) {
    name.state.attributes_changed();
    if (node.draft == 0) {
      schedule(tx, std::move(name), node);
    } else if (name.state.is_promised()) {
      Tree::save_state(tx, name);  // They travel with the draft, or by themselves if that is discarded.
    }
  }
}

Duration Planner::settling_time(Transaction& tx, const Name& name, const Node& node,
                                const Place& place) const {
  if (node.attributes.mode == S_IFREG && node.size_bytes == 0)
    return options_.settle_temporary * kPlaceholderFactor;
  const bool temporary = name.state.is_made_like_temporary() || place.looks_temporary;
  const Duration longest = std::max(options_.settle, options_.settle_temporary);
  return std::min(temporary ? longest : options_.settle, longest - std::min(longest, waited(tx, name)));
}

void Planner::schedule(Transaction& tx, Name name, const Node& node) {
  NameState& state = name.state;
  if ((state.owes_content() || state.owes_attributes()) && can_publish(tx, node)) {
    state.note_change(tx.next_id(), tx.now_ns());
    if (const Place place = tree_.place_of(tx, name); place.is_withheld) {
      state.withhold();
    } else {
      state.settle_until(due_for(tx, node, settling_time(tx, name, node, place)));
    }
  } else {
    state.end_turn();
  }
  Tree::save_state(tx, name);
}

void Planner::hurry(Transaction& tx, Name name) {
  if (!name.state.is_settling()) return;
  name.state.hurry(tx.nodes.get(name.node).is_directory());
  Tree::save_state(tx, name);
}

bool Planner::points_to_open_file(Transaction& tx, const Name& name, const Node& node) {
  if (!S_ISLNK(node.attributes.mode)) return false;
  const std::optional<Name> end = follow_link(tx, tree_, options_, name.parent, node.target).end;
  return end && end->id < name.state.ticket() && !end->state.is_promised() &&
         tx.nodes.get(end->node).state == FileState::writing && !tree_.is_withheld(tx, *end);
}

void Planner::take_turn(Transaction& tx, Id name_id) {
  Name name = tx.names.get(name_id);
  const Node node = tx.nodes.get(name.node);
  const std::optional<Version> draft = tx.versions.find(node.draft);
  const bool rewriting = draft && draft->cause.empty() && waited(tx, name) < options_.settle_temporary;
  if (!name.state.is_settling() || (!rewriting && !points_to_open_file(tx, name, node))) {
    enqueue(tx, name_id);
    return;
  }
  name.state.settle_until(tx.due_in(std::max<Duration>(options_.settle, std::chrono::milliseconds(100))));
  Tree::save_state(tx, name);
}

void Planner::enqueue(Transaction& tx, Id name_id) {
  Name name = tx.names.get(name_id);
  if (name.state.is_idle()) return;
  const Node node = tx.nodes.get(name.node);
  if (!can_publish(tx, node) || tree_.is_withheld(tx, name)) {
    schedule(tx, name, node);
    return;
  }

  enqueue_directory(tx, name.parent);
  if (name.state.owes_content()) merge_before_sparing(tx, name, node);
  if (name.state.owes_content()) enqueue_content(tx, name, node);
  if (name.state.owes_attributes()) {
    Step step = step_for(tx, OperationKind::attributes, name, node);
    Queue::append(tx, step);
    name.state.attributes_passed();
  }
  name.state.end_turn();
  Tree::save_state(tx, name);
}

/// `rm -r d; mkdir n; touch n/log; mv n d`, and the export has kept a d/log that is somebody else's. A merge
/// would replace that unseen, so it comes first, and the file goes straight to its name.
void Planner::merge_before_sparing(Transaction& tx, const Name& name, const Node& node) {
  if (!node.is_regular() || options_.replace_unseen || !tx.versions.get(node.sealed).reach.up_to_bytes)
    return;
  for (const Id hidden : hidden_names_in(tree_.path_of(tx, name))) {
    const std::optional<Step> reveal = tx.steps.reveal_of(hidden);
    if (reveal && will_be_kept(tx, reveal->path, reveal->id)) reveal_directory(tx, tree_, *reveal);
  }
}

void Planner::enqueue_directory(Transaction& tx, Id node) {
  std::vector<Name> unsent;
  for (auto name = tree_.name_of_directory(tx, node); name && !name->state.is_promised();
       name = tree_.name_of_directory(tx, name->parent)) {
    unsent.push_back(*name);
  }
  for (auto name = unsent.rbegin(); name != unsent.rend(); ++name) {
    enqueue_content(tx, *name, tx.nodes.get(name->node));
    // Its attributes keep their own time, which is after that of its content.
    if (!name->state.owes_attributes()) name->state.end_turn();
    Tree::save_state(tx, *name);
  }
}

void Planner::enqueue_content(Transaction& tx, Name& name, const Node& node) {
  Step step = step_for(tx, OperationKind::file, name, node);
  if (node.is_directory()) {
    step.kind = OperationKind::directory;
  } else if (const auto twin = node.links > 1 ? tx.names.twin_of(node.id, name.id) : std::nullopt) {
    step.kind = OperationKind::link;
    step.source = tree_.path_of(tx, *twin);
    add_directory_owners(tx, tree_, twin->parent, StepEnd::source, step);
  } else if (node.is_regular()) {
    const Version sealed = tx.versions.get(node.sealed);
    step.size_bytes = sealed.size_bytes;
    step.lane = Queue::lane_for(sealed.size_bytes);
    step.reach_bytes = sealed.reach.up_to_bytes;
    name.state.attributes_passed();
  } else {
    step.kind = OperationKind::symlink;
    step.target = node.target;
    name.state.attributes_passed();
  }
  step.first = !name.state.is_promised();
  if (name.standing == Standing::blind && step.first && !node.is_directory()) step.reach_bytes = 0;
  step.replaces = std::exchange(name.replaces_remote, RemoteOwnership::none);
  name.state.content_enqueued();
  Queue::append(tx, step);
  if (name.is_hidden()) enqueue_reveal(tx, tree_, name, std::max(name.state.ticket(), step.change_id));
}

Step Planner::step_for(Transaction& tx, OperationKind kind, const Name& name, const Node& node) {
  Step step{.kind = kind,
            .path = tree_.path_of(tx, name),
            .attributes = node.attributes,
            .user = {node.attributes.uid, node.attributes.gid},
            .node = node.id,
            .name = name.id,
            .version = node.sealed,
            .change_id = name.state.change_id(),
            .changed_ns = name.state.changed_ns(),
            .is_also_roots = node.is_work_of(0)};
  if (node.draft != 0 && node.sealed != 0) step.attributes.mtime_ns = tx.versions.get(node.sealed).mtime_ns;
  add_directory_owners(tx, tree_, name.parent, StepEnd::path, step);
  const bool brings_name = kind == OperationKind::file || kind == OperationKind::rename;
  if (brings_name && (S_ISLNK(node.attributes.mode) || tree_.is_marker(name_of(step.path)))) {
    step.gate = Gate::closed;
    step.ticket = name.state.ticket();
  }
  return step;
}

void Planner::enqueue_removal(Transaction& tx, const Removal& removal) {
  if (removal.ownership == RemoteOwnership::none) return;
  Step step{.kind = OperationKind::remove,
            .path = removal.path,
            .attributes = removal.attributes,
            .user = removal.user,
            .replaces = removal.ownership,
            .due = tx.due_in(options_.settle),
            .reach_bytes = 0,
            .gate = Gate::removal};
  // It is to go before the changes that follow it have settled.
  if (tx.meta().allow_delete && S_ISREG(step.attributes.mode) && tree_.is_marker(name_of(step.path)))
    step.due = 0;
  add_directory_owners(tx, tree_, removal.directory, StepEnd::path, step);
  Queue::append(tx, step);
}

RemoteOwnership Planner::absorb_removal(Transaction& tx, const std::string& path, const Node& successor) {
  if (successor.is_directory() || successor.is_local_only()) return RemoteOwnership::none;
  const std::optional<Step> last = tx.steps.find(tx.steps.latest_at(StepEnd::path, path, kLastId));
  if (!last || last->kind != OperationKind::remove || last->in_flight || S_ISDIR(last->attributes.mode) ||
      latest_near(tx, path)->id != last->id) {
    return RemoteOwnership::none;
  }
  Queue::erase(tx, last->id);
  return last->replaces;
}

}  // namespace penstock::spool
