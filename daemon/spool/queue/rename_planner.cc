#include "spool/queue/rename_planner.h"

#include "base/path.h"
#include "base/text.h"
#include "spool/names/owners.h"
#include "spool/queue/preconditions.h"
#include "spool/queue/residue.h"

namespace penstock::spool {
namespace {

RemoteOwnership claim_of(const Name& name) {
  return name.announced ? RemoteOwnership::sure : name.replaces_remote;
}

}  // namespace

void RenamePlanner::remove(const Name& name, User user) {
  planner_.withdraw(name.node, name.id);
  const std::vector<Step> steps = planner_.changes_of(name.node);
  const bool last_name = rows_.get<Node>(name.node).links == 1;
  if (last_name && !steps.empty() && steps.back().kind == OperationKind::file) {
    ledger_.after_commit([this, step = steps.back().id] { traffic_.cancel(step); });
  }
  finish_removal(name.id, user);
}

void RenamePlanner::displace(const Name& victim, Id successor, User user) {
  const auto node = rows_.get<Node>(successor);
  const std::optional<Version> shown = rows_.find<Version>(node.draft != 0 ? node.draft : node.sealed);
  if (!shown || shown->status == VersionStatus::sealed) return remove(victim, user);
  // A doubtful file displaces no good one: the victim is still delivered.
  planner_.announce(victim.id);
  finish_removal(victim.id, user);
}

void RenamePlanner::finish_removal(Id name_id, User user) {
  const auto name = rows_.get<Name>(name_id);
  const auto node = rows_.get<Node>(name.node);
  const std::string path = tree_.path_of(name);
  RemoteOwnership claim = claim_of(name);
  if (name.announced) {
    // Other links to the file are made from this name while the destination still has it.
    for (const Name& other : rows_.names_of(name.node)) {
      if (other.id != name.id && other.needs_content) planner_.announce(other.id);
    }
    if (std::optional<Step> step = open_rename(name.node); step && step->name == name.id) {
      claim = step->replaces;
      step->user = user;
      // The receiver may have refused the rename because it found something else at the source.
      const RemoteOwnership on_source =
          step->error.code == ENOENT ? RemoteOwnership::doubtful : RemoteOwnership::sure;
      note_departure(rows_, node, step->source, step->id);
      queue_.make_removal(*step, step->source, on_source, due_in(options_.settle));
    }
  }
  if (name.announced) note_departure(rows_, node, path, ledger_.next_id());
  planner_.queue_removal(path, claim, node.attributes, user);
  drop(name);
}

void RenamePlanner::drop(const Name& name) {
  rows_.erase(name);
  auto node = rows_.get<Node>(name.node);
  --node.links;
  node.ctime_ns = wall_time_ns();
  rows_.update(node);
  tree_.touch_directory(name.parent);
  planner_.refresh(node.id);
}

/// The node's last step, if that is a rename which is refused or settling, and so may still be changed.
std::optional<Step> RenamePlanner::open_rename(Id node) {
  const std::vector<Step> steps = planner_.changes_of(node);
  if (steps.empty()) return std::nullopt;
  const Step& last = steps.back();
  const bool open = last.kind == OperationKind::rename && !last.out && !last.maybe_done &&
                    (last.blocked() || last.due != kNotDue) && queue_.latest_near(last.path)->id == last.id;
  return open ? std::optional(last) : std::nullopt;
}

void RenamePlanner::withdraw_if_blocked_below(const std::string& path) {
  bool blocked = false;
  rows_.each_blocked_step([&](const Step& step) { return !(blocked = is_within(step.path, path)); });
  if (blocked) planner_.withdraw_below(path);
}

Result<> RenamePlanner::rename(const Name& moving, Id parent, std::string_view text,
                               const std::optional<Name>& victim, User user) {
  const std::string from = tree_.path_of(moving);
  const std::string to = TRY(tree_.check_name(parent, text));
  const bool is_directory = rows_.get<Node>(moving.node).is_directory();
  // Whoever waits for the victim waits for what replaces it.
  Id since = 0;
  if (victim) {
    const std::vector<Step> steps = planner_.changes_of(victim->node);
    since = steps.empty() ? victim->since : steps.front().since;
    displace(*victim, moving.node, user);
  }
  if (is_directory) withdraw_if_blocked_below(from);
  const bool was_blocked = planner_.withdraw(moving.node);

  auto name = rows_.get<Name>(moving.id);
  auto node = rows_.get<Node>(name.node);
  const bool withheld = tree_.is_withheld(to);
  if (name.announced && withheld && is_directory) {
    return fail(EPERM, "{} is at the destination already, so it cannot take a name that matches `hold`",
                printable(from));
  }
  // An empty placeholder must not take the place of a good file while the real content is in doubt.
  const bool is_placeholder = victim && node.draft != 0 && node.sealed != 0 && node.links == 1 &&
                              rows_.get<Version>(node.sealed).size_bytes == 0;
  if (is_placeholder) node.sealed = 0;
  // It also starts over if it may not appear under the new name, or its content was refused under the old.
  const bool starts_over =
      !is_directory && (is_placeholder || withheld || (was_blocked && name.needs_content));
  if (name.announced && !starts_over) {
    // Content goes first, so that the new name never shows what the file held earlier.
    if (name.needs_content && !open_rename(node.id)) planner_.announce(name.id);
    planner_.announce_directory(parent);
    name = rows_.get<Name>(name.id);
  } else {
    if (name.announced) note_departure(rows_, node, from, ledger_.next_id());
    planner_.queue_removal(from, claim_of(name), node.attributes, user);
    name.announced = false;
    name.needs_content = true;
    name.replaces_remote = planner_.absorb_removal(to, node);
  }

  note_renaming(rows_, node);
  tree_.touch_directory(std::exchange(name.parent, parent));
  tree_.touch_directory(parent);
  name.text = text;
  name.made_like_temporary = false;
  // Settling starts anew, lest a file that was slow to get here be announced under a passing name.
  if (name.since != 0) name.changed_ns = wall_time_ns();
  if (since != 0 && name.since > since) name.since = since;
  node.ctime_ns = wall_time_ns();
  rows_.update(node);
  planner_.schedule(name, node);
  if (name.announced) queue_rename(name, from, user);
  if (is_directory && !name.announced && user.uid != 0) {
    forget_former_owners(rows_, node.id);
    tree_.each_below(node.id, [&](const Name& below) { forget_former_owners(rows_, below.node); });
  }

  if (is_directory &&
      (withheld != tree_.is_withheld(from) || Tree::looks_temporary(from) != Tree::looks_temporary(to))) {
    tree_.each_below(node.id, [&](const Name& below) {
      if (below.due == kNotDue) return;
      planner_.schedule(below, rows_.get<Node>(below.node));
      planner_.refresh(below.node);
    });
  }
  planner_.refresh(node.id);
  return {};
}

void RenamePlanner::queue_rename(const Name& name, const std::string& from, User user) {
  const auto node = rows_.get<Node>(name.node);
  Step step = planner_.step_for(OperationKind::rename, name, node);
  step.source = from;
  step.user = user;
  step.replaces = planner_.absorb_removal(step.path, node);
  // An editor moves the old file aside and removes it a moment later.
  if (Tree::looks_temporary(name.text)) step.due = due_in(options_.settle);
  // What the destination will have under the old name, so that a replay can recognise it under the new one.
  step.version = node.receipt;
  for (const Step& earlier : planner_.changes_of(node.id)) {
    if (earlier.kind == OperationKind::file) step.version = earlier.version;
  }

  const std::optional<Step> open = open_rename(node.id);
  const std::optional<Step> in_the_way = queue_.latest_near(step.path);
  if (!open || open->path != from || (in_the_way && in_the_way->id > open->id)) {
    add_directory_owners(rows_, tree_, from, true, step);
    return queue_.append(step);
  }
  if (open->source == step.path) {
    queue_.erase(*open);
  } else {
    step.id = open->id;
    step.source = open->source;
    std::ranges::copy_if(open->directory_owners, std::back_inserter(step.directory_owners),
                         &DirectoryOwner::of_source);
    step.since = open->since;
    step.changed_ns = open->changed_ns;
    queue_.rewrite(step);
  }
  planner_.queue_removal(from, open->replaces, node.attributes, user);
}

}  // namespace penstock::spool
