#include "spool/order/barriers.h"

#include <algorithm>
#include <vector>

#include "base/path.h"
#include "base/text.h"
#include "spool/names/hidden_names.h"
#include "spool/names/owners.h"
#include "spool/queue/hidden_directories.h"
#include "spool/queue/queue.h"

namespace penstock::spool {
namespace {

constexpr size_t kBarriersPerSlice = 256;
/// For what is about to change by itself, and wakes no barrier when it does.
constexpr Duration kMoment = std::chrono::milliseconds(10);
constexpr Duration kLookAgain = std::chrono::milliseconds(200);
/// No change is older.
constexpr Id kOverruled = 1;

/// What stands in front of a step, seen from a barrier that would wait for it.
struct Front {
  /// The end of its conflicts. None while those are moving up behind a step that has gone.
  std::optional<Step> step;
  bool needs_barrier = false;
};

Front front_of(Transaction& tx, const Step& step, const Step& barrier) {
  Front front{step};
  while (front.step && front.step->waits_for != 0 && front.step->gate != Gate::parked)
    front.step = tx.steps.find(front.step->waits_for);
  if (!front.step) return front;
  front.needs_barrier = front.step->id == barrier.id;
  // Of 100,000 markers in one directory each is parked on the one before, and the newest need not ask.
  if (front.needs_barrier || tx.steps.waiting_for(barrier.id, 0, 1).empty()) return front;
  for (std::optional<Step> at = front.step; at && at->waits_for != 0; at = tx.steps.find(at->waits_for))
    front.needs_barrier |= at->waits_for == barrier.id;
  return front;
}

void park_at(Transaction& tx, const Step& barrier, const Front& front) {
  if (front.step) {
    Queue::park(tx, barrier, front.step->id);
  } else {
    Queue::defer(tx, barrier, kMoment);
  }
}

/// It waits to become the directory's one rename, unless that would hold others up for as long as a person
/// takes.
void examine_detour(Transaction& tx, const Step& detour) {
  const std::optional<Step> reveal = tx.steps.reveal_of(detour.name);
  const Front front = reveal ? front_of(tx, *reveal, detour) : Front();
  if (!reveal || front.needs_barrier ||
      (Blockers().of(tx, *reveal) && !tx.steps.waiting_for(detour.id, 0, 1).empty())) {
    Queue::open_gate(tx, detour);
  } else {
    park_at(tx, detour, front);
  }
}

/// A delivered file that is renamed or linked to a marker's name cannot be sent anew. It waits under a hidden
/// name instead, where it can also be read.
bool set_aside(Transaction& tx, Tree& tree, const Step& barrier, const Name& name) {
  if (barrier.source.empty() || S_ISDIR(barrier.attributes.mode) ||
      tx.steps.last_change_of(barrier.node)->id != barrier.id) {
    return false;
  }
  const bool is_aside = barrier.kind == OperationKind::rename && name_hidden_as(name_of(barrier.source)) != 0;
  const std::string hidden = is_aside ? std::string(name_of(barrier.source)) : hidden_text_for(tx, name.id);
  const auto beside = [&](const std::string& path) { return join_path(parent_of(path), hidden); };
  for (Id id = tx.steps.latest_of(barrier.node, kLastId); id > barrier.id;
       id = tx.steps.latest_of(barrier.node, id)) {
    Step read = tx.steps.get(id);
    if (read.kind != OperationKind::keep || read.name != name.id) continue;
    read.path = beside(read.path);
    Queue::rewrite(tx, read);
  }
  Step aside = barrier;
  aside.path = beside(barrier.path);
  aside.gate = Gate::none;
  aside.replaces = RemoteOwnership::none;
  if (aside.path == aside.source) {
    Queue::erase(tx, aside.id);
  } else {
    Queue::rewrite(tx, aside);
  }

  Step back = barrier;
  back.kind = OperationKind::rename;
  back.first = false;
  back.path = tree.path_of(tx, name);
  back.source = beside(back.path);
  back.directory_owners.clear();
  for (const StepEnd end : {StepEnd::path, StepEnd::source})
    add_directory_owners(tx, tree, name.parent, end, back);
  Queue::append(tx, back);
  return true;
}

/// A marker's own next version does not count, since it would follow it wherever it went.
bool holds_up_others(Transaction& tx, const Step& step) {
  const auto is_held_up = [&](const Step& behind) {
    const bool is_own = behind.kind == OperationKind::file && behind.name == step.name;
    return behind.gate != Gate::parked && (!is_own || holds_up_others(tx, behind));
  };
  return std::ranges::any_of(tx.steps.waiting_for(step.id, step.id, kBarriersPerSlice), is_held_up);
}

Error missing_file(Transaction& tx, const Step& barrier, const Unqueued::Change& file) {
  const char* const overrule = "`penstock publish` this to send it anyway";
  if (barrier.attributes.uid != 0 && barrier.attributes.uid != file.owner)
    return {EIO,
            fmt::format("it waits for a held or lost file of another user. Ask its owner, or {}.", overrule)};
  const bool is_lost = tx.nodes.get(tx.names.get(file.name).node).state == FileState::lost;
  return {EIO, fmt::format("it waits for {}, which is {}, or {}.", printable(shown_path(tx, file.path)),
                           file.opened_at != 0 ? "being written anew. Wait for its close"
                           : is_lost           ? "lost. Write that again or discard it"
                                               : "held. Write that again, publish it or discard it",
                           overrule)};
}

}  // namespace

/// At once, though their `reveal` be far from its turn: `rm -r ckpt; mv new ckpt; mkdir new` has the next
/// `new` waiting for the detour of the last.
void Barriers::abandon_removed_directories(Transaction& tx) {
  if (!tx.cancellations.any()) return;
  for (const Step& listed : tx.steps.reveals_of_removed()) {
    const Step reveal = tx.steps.get(listed.id);
    if (BarrierScope(tx, parts_.tree, parts_.options, reveal).cancellation(tx)) abandon_directory(tx, reveal);
  }
}

bool Barriers::advance(Transaction& tx) {
  abandon_removed_directories(tx);
  const std::vector<Step> due = tx.steps.to_examine(kBarriersPerSlice);
  if (due.empty()) return false;
  const Unqueued unqueued(tx, parts_.tree, std::ranges::max(due, {}, &Step::ticket).ticket,
                          parts_.closing_files());
  for (const Name& name : unqueued.overflow()) Planner::hurry(tx, name);
  for (const Step& listed : due) {
    const std::optional<Step> step = tx.steps.find(listed.id);
    if (!step || step->gate != Gate::closed || step->waits_for != 0) continue;
    if (is_detour(*step)) {
      examine_detour(tx, *step);
      continue;
    }
    const std::optional<Name> name = tx.names.find(step->name);
    const std::string hidden = name && name->is_hidden() ? parts_.tree.path_of(tx, *name) : "";
    examine(tx, *step, unqueued);
    // What is settling in a directory that has got its name has other paths now.
    if (!hidden.empty() && !tx.names.get(name->id).is_hidden() && unqueued.has_any_below(hidden)) break;
  }
  return true;
}

void Barriers::examine(Transaction& tx, const Step& barrier, const Unqueued& unqueued) {
  if (barrier.ticket != kOverruled) {
    const BarrierScope scope(tx, parts_.tree, parts_.options, barrier);
    const std::optional<Cancellation> cancelled = scope.cancellation(tx);
    if (cancelled && drop_if_superseded(tx, barrier)) return;
    if (await_unqueued(tx, scope, unqueued)) return;
    if (scope.any_step(tx, [&](const Step& step) { return await_step(tx, scope, step); })) return;
    if (barrier.kind == OperationKind::reveal && await_relinks(tx, scope)) return;
    // `rm -r run` may remove the data before the marker.
    if (cancelled && parts_.removed.may_go_on(*cancelled)) {
      Queue::defer(tx, barrier, kLookAgain);
      return;
    }
  }
  if (barrier.kind == OperationKind::reveal) {
    // What `publish` took back may have settled again since.
    if (barrier.ticket == kOverruled) parts_.withdrawal.withdraw_below(tx, barrier.source);
    reveal_directory(tx, parts_.tree, tx.steps.get(barrier.id));
  } else {
    Queue::open_gate(tx, barrier);
  }
}

/// For a barrier whose data will never all arrive. The wait for it passes to its successor, if it has one.
bool Barriers::drop_if_superseded(Transaction& tx, const Step& barrier) {
  const std::optional<Name> name = tx.names.find(barrier.name);
  if (barrier.kind == OperationKind::reveal) return false;  // See abandon_removed_directories().
  if (name) {
    const std::optional<Step> newest = tx.steps.last_upload_of(barrier.node);
    // A rename is never withdrawn, so its upload would only come back behind it.
    const bool is_replaced = barrier.kind != OperationKind::rename && newest && newest->id > barrier.id;
    if (name->state.owes_content() || is_replaced) {
      parts_.withdrawal.withdraw(tx, barrier.node);
      enqueue_names(tx, *name);
    }
    return !tx.steps.has(barrier.id);
  }
  if (barrier.kind == OperationKind::rename) return false;
  for (std::optional<Step> last = tx.steps.last_change_of(barrier.node);
       last && last->id >= barrier.id && last->kind == barrier.kind && !last->has_caller;
       last = tx.steps.last_change_of(barrier.node)) {
    Withdrawal::cancel(tx, *last);
  }
  return !tx.steps.has(barrier.id);
}

bool Barriers::await_unqueued(Transaction& tx, const BarrierScope& scope, const Unqueued& unqueued) {
  const std::vector<Unqueued::Change> changes = unqueued.in(scope);
  if (changes.empty() && unqueued.overflow().empty()) return false;
  if (!changes.empty() && changes.front().kind == Unqueued::Kind::missing) {
    // A person may take days, and what stands behind it need not wait for that.
    if (!go_to_end(tx, scope.barrier()))
      Queue::block(tx, scope.barrier(), missing_file(tx, scope.barrier(), changes.front()));
    return true;
  }
  for (const Unqueued::Change& change : changes) Planner::hurry(tx, tx.names.get(change.name));
  Queue::defer(tx, scope.barrier(), kMoment);
  return true;
}

/// Returns false if the barrier is not to wait for it.
bool Barriers::await_step(Transaction& tx, const BarrierScope& scope, const Step& step) {
  const Step& barrier = scope.barrier();
  const auto is_own_detour = [&](const Step& other) {
    return other.is_barrier() && is_detour(other) && other.name == barrier.name;
  };
  const Front front = front_of(tx, step, barrier);
  if (front.step && is_own_detour(*front.step)) {
    if (front.step->id == step.id) return false;
    Queue::open_gate(tx, *front.step);
    Queue::park(tx, barrier, front.step->id);
    return true;
  }
  if (front.needs_barrier) return go_to_end(tx, barrier) || make_way(tx, *front.step, barrier);
  if (scope.depends_on(step.attributes.uid) || !front.step) {
    park_at(tx, barrier, front);
    return true;
  }
  // Another user's file. To be parked on it would mean to be blocked with it.
  Step first = *front.step;
  while (const std::optional<Step> next = tx.steps.find(first.waits_for)) first = *next;
  if (Blockers().of(tx, step) || first.is_waiting_removal() || (first.is_barrier() && first.id > barrier.id))
    return false;
  Queue::defer(tx, barrier, kLookAgain);
  return true;
}

/// `ln -sfn c2 latest; mv c1 old`: at the destination `latest` points to c1 until it has been replaced.
bool Barriers::await_relinks(Transaction& tx, const BarrierScope& scope) {
  const std::optional<Step> detour = waiting_detour_of(tx, scope.barrier());
  if (!detour) return false;
  const std::string_view directory = parent_of(detour->source);
  for (const std::string& path : tx.residue.links_to(name_of(detour->source), PathRange::below(directory))) {
    if (parent_of(path) != directory) continue;
    if (const std::optional<Name> name = Tree::name_at(tx, path); name && name->state.owes_content())
      parts_.planner.enqueue(tx, name->id);
    const std::optional<Step> link = tx.steps.find(tx.steps.latest_at(StepEnd::path, path, kLastId));
    if (link && link->kind != OperationKind::remove && !Blockers().of(tx, *link) &&
        await_step(tx, scope, *link))
      return true;
  }
  return false;
}

/// `touch d/DONE; mv d e; penstock publish e/held`: the file needs the rename, and that needs the marker.
bool Barriers::go_to_end(Transaction& tx, const Step& barrier) {
  const std::optional<Name> name = tx.names.find(barrier.name);
  if (!name || !holds_up_others(tx, barrier)) return false;
  if (barrier.kind == OperationKind::reveal) {
    enqueue_reveal(tx, parts_.tree, *name, barrier.ticket);
    return true;
  }
  parts_.withdrawal.withdraw(tx, barrier.node);
  const bool has_gone = !tx.steps.has(barrier.id) || set_aside(tx, parts_.tree, barrier, *name);
  enqueue_names(tx, *name);
  return has_gone;
}

/// `mv d e; mv e/x e/y; ln -s y e/link; touch e/DONE`: the link needs the second rename, that needs the
/// first, and that needs the marker, which is parked on the link. Returns whether a barrier on the way from
/// `front` has gone to the end. It passes a rename by that, so barriers cannot take turns for ever.
bool Barriers::make_way(Transaction& tx, const Step& front, const Step& barrier) {
  for (std::optional<Step> at = front; at && at->id != barrier.id; at = tx.steps.find(at->waits_for)) {
    if (at->gate != Gate::parked || is_detour(*at) || (at->node != 0 && at->node == barrier.node)) continue;
    if (paths_of_parent(tx, *at).size() > 1 && go_to_end(tx, *at)) return true;
  }
  return false;
}

/// What has been withdrawn goes back at once, or the next barrier would find it neither queued nor settling.
void Barriers::enqueue_names(Transaction& tx, const Name& last) {
  for (const Name& other : tx.names.links_owing_content(last.node)) {
    if (other.id != last.id) parts_.planner.enqueue(tx, other.id);
  }
  parts_.planner.enqueue(tx, last.id);
}

std::optional<Barriers::Awaited> Barriers::awaited_by(Transaction& tx, const Step& barrier) const {
  const BarrierScope scope(tx, parts_.tree, parts_.options, barrier);
  std::optional<Step> awaited;
  scope.any_step(tx, [&](const Step& step) {
    // A file says more than the directory that it goes to.
    if (!is_detour(step) && (!awaited || !S_ISDIR(step.attributes.mode))) awaited = step;
    return awaited && !S_ISDIR(awaited->attributes.mode);
  });
  const std::optional<Step> detour =
      barrier.kind == OperationKind::reveal ? waiting_detour_of(tx, barrier) : std::nullopt;
  if (!awaited)
    awaited = tx.steps.find(detour && barrier.waits_for == 0 ? detour->waits_for : barrier.waits_for);
  if (!awaited || awaited->id == barrier.id) return std::nullopt;
  const std::optional<Name> name = tx.names.find(awaited->name);
  return Awaited{name ? parts_.tree.path_of(tx, *name) : awaited->path, awaited->attributes.uid};
}

void Barriers::take_back_below(Transaction& tx, const std::string& path) {
  parts_.withdrawal.withdraw_below(tx, path);
  for (const Id id : tx.steps.ids_in(PathRange::below(path), 0, kLastId)) {
    const Step step = tx.steps.get(id);
    if (!Withdrawal::can_restart(tx, step)) continue;
    if (step.in_flight) {
      tx.after_commit([this, id] { parts_.cancel(id); });
    } else {
      parts_.withdrawal.undo(tx, step);
    }
  }
}

void Barriers::overrule(Transaction& tx, const Step& barrier) {
  if (barrier.is_waiting_removal()) {
    Queue::open_gate(tx, barrier);
    return;
  }
  if (barrier.kind == OperationKind::reveal) {
    // What is unsent follows under the new name.
    if (const std::optional<Step> detour = waiting_detour_of(tx, barrier))
      take_back_below(tx, detour->source);
    take_back_below(tx, barrier.source);
  }
  Queue::set_gate(tx, tx.steps.get(barrier.id), Gate::closed, kOverruled);
}

}  // namespace penstock::spool
