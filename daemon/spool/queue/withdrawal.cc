#include "spool/queue/withdrawal.h"

#include <algorithm>
#include <set>
#include <vector>

#include "base/path.h"
#include "spool/queue/conflicts.h"
#include "spool/queue/hidden_directories.h"
#include "spool/queue/queue.h"
#include "spool/queue/remote_ownership.h"

namespace penstock::spool {
namespace {

/// `ln f g; rm f` for a delivered `f`: the only copy is at the destination, where `f` is about to go. So the
/// link must run first, unless `g` goes too.
bool can_withdraw_link(Transaction& tx, const Step& step, Id leaving) {
  const std::optional<Version> version = tx.versions.find(step.version);
  if (!version || !version->is_delivered() || tx.names.twin_of(step.node, step.name)) return true;
  return step.name == leaving && std::ranges::all_of(tx.names.links_owing_content(step.node),
                                                     [&](const Name& other) { return other.id == leaving; });
}

bool can_withdraw(Transaction& tx, const Step& step, Id leaving) {
  if (step.has_caller || step.in_flight) return false;
  // What may have arrived is better renamed than sent again, but a removal covers either case.
  if (step.maybe_done && !step.is_blocked() && step.name != leaving) return false;
  switch (step.kind) {
    case OperationKind::rename:
      return false;
    case OperationKind::directory:
      return latest_near(tx, step.path)->id == step.id;
    case OperationKind::link:
      return can_withdraw_link(tx, step, leaving);
    default:
      return true;
  }
}

}  // namespace

bool Withdrawal::withdraw(Transaction& tx, Id node, Id leaving) {
  bool was_blocked = false;
  for (auto step = tx.steps.last_change_of(node); step && can_withdraw(tx, *step, leaving);
       step = tx.steps.last_change_of(node)) {
    was_blocked |= step->is_blocked();
    undo(tx, *step);
  }
  return was_blocked;
}

void Withdrawal::withdraw_below(Transaction& tx, const std::string& path) {
  const std::vector<Id> ids = tx.steps.ids_in(PathRange::below(path), 0, kLastId);
  for (auto id = ids.rbegin(); id != ids.rend(); ++id) {
    // A step whose name is gone delivers a file that a doubtful one has replaced here.
    const std::optional<Step> step = tx.steps.find(*id);
    if (step && step->node != 0 && tx.names.has(step->name)) withdraw(tx, step->node);
  }
}

bool Withdrawal::can_restart(Transaction& tx, const Step& step) {
  return step.kind == OperationKind::file && !step.has_caller && tx.names.has(step.name) &&
         tx.steps.latest_of(step.node, kLastId) == step.id;
}

void Withdrawal::give_up(Transaction& tx, const Step& step) {
  Queue::erase(tx, step.id);
  weaken_ownership_behind(tx, step);
  if (step.kind == OperationKind::directory) drop_reveal(tx, step.name);
  if (is_revealing_rename(step)) enqueue_rename_to_incomplete(tx, step);
}

void Withdrawal::cancel(Transaction& tx, const Step& step) {
  Queue::erase(tx, step.id);
  revoke_ownership_behind(tx, step);
}

void Withdrawal::undo(Transaction& tx, const Step& step) {
  const std::optional<Step> reveal =
      step.kind == OperationKind::directory ? tx.steps.reveal_of(step.name) : std::nullopt;
  give_up(tx, step);
  restore_debts(tx, step, reveal ? reveal->ticket : step.ticket);
}

void Withdrawal::restore_debts(Transaction& tx, const Step& step, Id ticket) {
  std::optional<Name> name = tx.names.find(step.name);
  if (!name) return;
  if (step.kind == OperationKind::attributes) {
    name->state.attributes_changed();
  } else if (step.kind != OperationKind::rename) {
    name->state.content_changed();
  }
  if (step.first) {
    name->state.start_over();
    if (step.kind != OperationKind::directory) {
      name->replaces_remote = std::max(name->replaces_remote, ownership_left_by(step));
    } else if (step.maybe_done) {
      planner_.enqueue_removal(tx, {step.path, Tree::node_at(tx, parent_of(step.path)), RemoteOwnership::sure,
                                    step.attributes, step.user});
    }
  }
  name->state.note_change(step.change_id, step.changed_ns);
  name->state.take_ticket(ticket);
  planner_.schedule(tx, *name, tx.nodes.get(step.node));
}

void Withdrawal::undo_all(Transaction& tx, Id node) {
  for (std::vector<Step> steps = tx.steps.changes_of(node); !steps.empty(); steps.pop_back())
    undo(tx, steps.back());
}

void Withdrawal::start_over(Transaction& tx, Id node) {
  std::set<Id> moved_on;
  for (std::vector<Step> steps = tx.steps.changes_of(node); !steps.empty(); steps.pop_back()) {
    Step step = steps.back();
    const bool renames = step.kind == OperationKind::rename;
    const RemoteOwnership left = ownership_left_by(step);
    if (left != RemoteOwnership::none && moved_on.contains(step.name)) {
      Queue::make_removal(tx, step, step.path, left, 0);
      step.replaces = RemoteOwnership::none;
      step.maybe_done = false;
      restore_debts(tx, step, step.ticket);
    } else {
      if (std::optional<Name> name = tx.names.find(step.name);
          name && renames && left != RemoteOwnership::none) {
        name->replaces_remote = left;
        Tree::save_state(tx, *name);
      }
      undo(tx, step);
    }
    if (renames) moved_on.insert(step.name);
  }
}

}  // namespace penstock::spool
