#include "spool/admin/file_commands.h"

#include <algorithm>
#include <string>

#include "base/text.h"
#include "spool/admin/admin_call.h"
#include "spool/names/hidden_names.h"
#include "spool/names/owners.h"
#include "spool/names/tree_walk.h"
#include "spool/queue/conflicts.h"
#include "spool/queue/hidden_directories.h"
#include "spool/queue/preconditions.h"
#include "spool/queue/queue.h"

namespace penstock::spool {
namespace {

/// How long a discard waits for the answer to a retry that is under way.
constexpr Duration kRetryPatience = std::chrono::seconds(5);

}  // namespace

bool FileCommands::publish_step(Transaction& tx, const Step& step) const {
  return overrule(tx, parts_.options, step);
}

Result<bool> FileCommands::publish(Id name_id) {
  Id held = 0;
  const bool has_overruled = TRY(parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) {
    const std::optional<Name> name = tx.names.find(name_id);
    if (!name) return false;
    const std::optional<Version> draft = tx.versions.find(tx.nodes.get(name->node).draft);
    const OpenFile* const file = parts_.open_files.find(name->node);
    if (draft && draft->status == VersionStatus::draft &&
        (!draft->cause.empty() || (file != nullptr && !file->unrecorded.empty()))) {
      held = name->node;
      return false;
    }
    const std::optional<Step> first = tx.steps.first_change_of(name->node);
    return first && publish_step(tx, *first);
  }));
  if (held == 0) return has_overruled;
  AdminCall call;
  TRY(parts_.handles.seal_held(call, held));
  return true;
}

Result<bool> FileCommands::overrule_barriers(const Rights& rights, const std::string& path) {
  if (path.empty()) return false;
  return parts_.ledger.transact([&](Transaction& tx) {
    std::vector<Step> steps;
    if (const Result<Name> name = rights.resolve(tx, path)) {
      if (!rights.owns(tx.nodes.get(name->node).attributes)) return false;
      const bool may_be_barrier = name->is_hidden() || parts_.tree.is_marker(name->text) ||
                                  S_ISLNK(tx.nodes.get(name->node).attributes.mode);
      if (may_be_barrier) parts_.planner.enqueue(tx, name->id);
      steps = tx.steps.changes_of(name->node);
      if (std::optional<Step> reveal = tx.steps.reveal_of(name->id)) steps.push_back(std::move(*reveal));
      std::erase_if(steps, [](const Step& step) { return !step.is_barrier() || is_detour(step); });
    } else {
      for (const PathRange& range : {PathRange::only(path), PathRange::below(path)})
        std::ranges::move(tx.steps.barriers(rights.only_uid(), range, INT64_MAX), std::back_inserter(steps));
      std::erase_if(steps, [](const Step& step) { return !step.is_waiting_removal(); });
    }
    for (const Step& step : steps) parts_.barriers.overrule(tx, tx.steps.get(step.id));
    return !steps.empty();
  });
}

Result<bool> FileCommands::discard(const Rights& rights, Id name_id) {
  const auto attempt = [&](Transaction& tx) REQUIRES(spool_lock) { return try_discard(tx, rights, name_id); };
  const Instant deadline = steady_time() + kRetryPatience;
  const SpoolLock lock(parts_.ledger.mutex());
  Result<bool> done = parts_.ledger.transact_locked(attempt);
  while (!done && done.error().code == EAGAIN && parts_.ledger.mutex().await_progress(deadline))
    done = parts_.ledger.transact_locked(attempt);
  return done;
}

/// EAGAIN while the sender is trying it, or a chore is at work on it.
Result<bool> FileCommands::try_discard(Transaction& tx, const Rights& rights, Id name_id) {
  const std::optional<Name> name = tx.names.find(name_id);
  if (!name) return false;
  const Node node = tx.nodes.get(name->node);
  const std::string path = shown_path(tx, parts_.tree.path_of(tx, *name));
  const std::optional<FileReport> file = parts_.reporter.report(tx, rights, *name);
  const bool is_stuck_directory = node.is_directory() && Blockers().of_node(tx, node.id);
  // A hidden directory and the complete files in it only wait for what is wrong.
  const std::optional<Step> first = tx.steps.first_change_of(node.id);
  if (name->is_hidden() && !(first && first->is_blocked())) return false;
  if (node.state == FileState::delivered) return false;
  if (!is_stuck_directory && (!file || file->state < FileState::blocked)) return false;
  const std::string path_there = parts_.tree.path_of(tx, *name);
  if (const OpenFile* const open = parts_.open_files.find(node.id)) {
    const bool is_brief = open->chores > 0 && open->chores == open->handles;
    return fail(is_brief ? EAGAIN : EBUSY, "{} is open. Try again when it is closed.", printable(path));
  }
  TRY(check_not_being_put(tx, node));

  const std::vector<Step> steps = tx.steps.changes_of(node.id);
  if (node.draft != 0) {
    parts_.disposal.drop_draft(tx, node.id);
  } else if (name->state.is_withheld()) {
    parts_.disposal.unlist(tx, *name);
  } else if (std::ranges::any_of(steps, &Step::in_flight)) {
    return fail(EAGAIN, "{} is being tried again just now. Run `penstock pause` first.", printable(path));
  } else if (node.is_directory() && steps.front().kind == OperationKind::directory &&
             !Tree::is_empty(tx, node.id)) {
    return false;
  } else {
    give_up_steps(tx, *name, steps);
  }
  // Failing undoes all of the above.
  if (parts_.kernel.may_be_in_use(node.id) && !tx.names.has(name_id))
    return fail(EBUSY, "a program is working in {}. Try again when it has left.", printable(path));
  parts_.discards.note_discard(tx, path_there, node.attributes);
  return true;
}

/// The destination has the name elsewhere than the mount shows it. What the spool still has is sent again
/// under the new name; the rest can only leave the listing.
void FileCommands::disown(Transaction& tx, Name name) {
  Node node = tx.nodes.get(name.node);
  const std::optional<Version> sealed = tx.versions.find(node.sealed);
  const bool is_only_there = node.is_regular() ? node.draft == 0 && (!sealed || sealed->blob == 0)
                                               : node.is_foreign && Tree::is_empty(tx, node.id);
  if (is_only_there) {
    parts_.disposal.unlist(tx, name);
    return;
  }
  if (node.is_directory() && node.identity != 0) {
    node.identity = 0;
    Tree::save(tx, node);
  }
  forget_former_owners(tx, node.id);
  drop_reveal(tx, name.id);
  name.state.start_over();
  parts_.planner.schedule(tx, name, node);
}

void FileCommands::give_up_steps(Transaction& tx, const Name& target, const std::vector<Step>& steps) {
  const bool was_renamed = std::ranges::count(steps, OperationKind::rename, &Step::kind) > 0;
  if (tx.nodes.get(target.node).is_directory() && was_renamed) {
    parts_.withdrawal.withdraw_below(tx, parts_.tree.path_of(tx, target));
    for (TreeWalk walk(target.node); const std::optional<Name> below = walk.next(tx);) disown(tx, *below);
  }
  parts_.withdrawal.undo_all(tx, target.node);

  Node node = tx.nodes.get(target.node);
  std::vector<Name> names = tx.names.of(node.id);
  if (!steps.empty() && steps.front().kind == OperationKind::rename && steps.front().is_blocked()) {
    for (const Name& name : names) {
      const auto moves_it = [&](const Step& step) {
        return step.kind == OperationKind::rename && step.name == name.id;
      };
      if (!name.state.is_promised() || std::ranges::any_of(steps, moves_it)) disown(tx, name);
    }
    return;
  }
  const auto is_outdated = [](const Name& name) {
    return name.state.is_promised() && name.state.owes_content();
  };
  if (node.is_regular() && std::ranges::any_of(names, is_outdated)) {
    node.sealed = node.receipt;
    Tree::save(tx, node);
  }
  for (Name& name : names) {
    name.state.attributes_passed();
    name.state.content_given_up();
    const bool is_promised = name.state.is_promised();
    if (node.is_directory() ? !is_promised && Tree::is_empty(tx, node.id) : !is_promised || was_renamed) {
      parts_.disposal.unlist(tx, name);
    } else {
      parts_.planner.schedule(tx, name, node);
    }
  }
  if (node.is_regular() && node.draft == 0) parts_.disposal.drop_draft(tx, node.id);
}

void FileCommands::discard_step(Transaction& tx, const Step& step) {
  if (step.kind == OperationKind::rename) {
    // `mv f g; chmod 600 g; rm g`, and the rename is refused: the chmod would act on somebody else's g.
    std::vector<Step> later = tx.steps.changes_of(step.node);
    std::erase_if(later, [&](const Step& other) {
      return other.id <= step.id || other.name != step.name || other.kind == OperationKind::file;
    });
    for (; !later.empty(); later.pop_back()) Withdrawal::give_up(tx, later.back());
  }
  Withdrawal::give_up(tx, step);
  parts_.discards.note_discard(tx, step.path, step.attributes);
}

bool FileCommands::can_forget(Transaction& tx, const Name& name) const {
  const Node node = tx.nodes.get(name.node);
  const bool is_done =
      node.is_directory() ? Tree::is_empty(tx, node.id) && name.state.is_idle() : node.is_at_rest();
  // A step on a directory above may have yet to move it, or to give it its name.
  const std::string path = parts_.tree.path_of(tx, name);
  return is_done && hidden_names_in(path).empty() && parts_.open_files.find(node.id) == nullptr &&
         !parts_.kernel.may_be_in_use(node.id) && !tx.steps.first_of(node.id) && !latest_near(tx, path);
}

Result<bool> FileCommands::forget(Id name_id) {
  return parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) {
    const std::optional<Name> name = tx.names.find(name_id);
    if (!name || !can_forget(tx, *name)) return false;
    parts_.disposal.unlist(tx, *name);
    parts_.discards.note_forget(tx);
    return true;
  });
}

}  // namespace penstock::spool
