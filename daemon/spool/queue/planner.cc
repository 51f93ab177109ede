#include "spool/queue/planner.h"

#include <algorithm>
#include <set>

#include "base/path.h"
#include "spool/names/owners.h"
#include "spool/queue/remote_ownership.h"

namespace penstock::spool {
namespace {

/// tar keeps an empty file of mode 0 in place of a symbolic link until the whole archive is unpacked.
constexpr int kPlaceholderFactor = 20;

/// Keeps the older of two waiting changes.
void inherit_wait(Name& name, Id since, int64_t changed_ns) {
  if (name.since != 0 && name.since <= since) return;
  name.since = since;
  name.changed_ns = changed_ns;
}

void clear_wait(Name& name) {
  name.due = kNotDue;
  name.since = 0;
  name.changed_ns = 0;
}

/// Files are due up to a tenth early, so that those which settle at about the same time share their syncs.
/// A directory is not, so its attributes still follow the files that were closed before they were set.
Due due_for(const Node& node, Duration delay) {
  const Due tenth = std::chrono::duration_cast<std::chrono::milliseconds>(delay).count() / 10;
  const Due grain = node.is_directory() ? 1 : std::clamp<Due>(tenth, 1, 100);
  return due_in(delay) / grain * grain;
}

Duration waited(const Name& name) {
  return std::max(Duration(wall_time_ns() - name.changed_ns), Duration(0));
}

}  // namespace

void Planner::added(Name& name, const Node& node) {
  name.replaces_remote = absorb_removal(tree_.path_of(name), node);
  // Attributes that are on their way must arrive even if every other name is removed.
  name.needs_attributes =
      node.links > 1 && (std::ranges::any_of(rows_.names_of(node.id), &Name::needs_attributes) ||
                         std::ranges::count(changes_of(node.id), OperationKind::attributes, &Step::kind) > 0);
  if (name.replaces_remote != RemoteOwnership::none || name.made_like_temporary || can_publish(node))
    schedule(name, node);
}

void Planner::sealed(const Node& node, Id since) {
  // An unsent older version gives up its place in the queue, so a file that keeps changing does not starve.
  const std::vector<Step> steps = changes_of(node.id);
  if (!steps.empty() && node.links == 1 && steps.back().kind == OperationKind::file && !steps.back().out) {
    Step step = steps.back();
    std::optional<Name> name = rows_.find<Name>(step.name);
    if (name && !name->needs_content && !step.errand) {
      name->needs_attributes = false;
      schedule(*name, node);
      step.version = node.sealed;
      step.attributes = node.attributes;
      step.user = {node.attributes.uid, node.attributes.gid};
      const auto sealed = rows_.get<Version>(node.sealed);
      step.reach_bytes = sealed.reach.up_to_bytes;
      // After `>>` it is as outdated as what it goes on from. Only a version that began empty has its blob's
      // id.
      if (sealed.blob == sealed.id) step.decided_ns = wall_time_ns();
      step.lane = Queue::lane_for(node.size_bytes);
      rows_.update(step);
      return;
    }
  }
  for (Name name : rows_.names_of(node.id)) {
    name.needs_content = true;
    inherit_wait(name, since, wall_time_ns());
    schedule(name, node);
  }
}

void Planner::drafting(Node& node) {
  const std::optional<Version> sealed = rows_.find<Version>(node.sealed);
  if (!sealed || sealed->size_bytes > 0 || sealed->synced || node.links != 1) return;
  Name name = rows_.names_of(node.id).front();
  if (!name.needs_content || !changes_of(node.id).empty()) return;
  node.sealed = name.announced ? node.receipt : 0;
  name.needs_content = !name.announced;
  clear_wait(name);
  rows_.update(name);
}

void Planner::attributes_changed(const Node& node) {
  // The mount's root has no name, so the export's own root keeps its attributes.
  for (Name name : rows_.names_of(node.id)) {
    name.needs_attributes = true;
    if (node.draft == 0) {
      schedule(name, node);
    } else if (name.announced) {
      rows_.update(name);  // They travel with the draft, or by themselves if that is discarded.
    }
  }
}

bool Planner::can_publish(const Node& node) {
  if (!node.is_regular()) return true;
  const std::optional<Version> sealed = rows_.find<Version>(node.sealed);
  // A delivered version that a draft has pushed out of the spool has nothing to add.
  return sealed && sealed->status == VersionStatus::sealed && (sealed->blob != 0 || node.draft == 0);
}

Duration Planner::settling_time(const Name& name, const Node& node, const std::string& path) const {
  if (node.attributes.mode == S_IFREG && node.size_bytes == 0)
    return options_.settle_temporary * kPlaceholderFactor;
  const bool temporary = name.made_like_temporary || Tree::looks_temporary(path);
  const Duration longest = std::max(options_.settle, options_.settle_temporary);
  return std::min(temporary ? longest : options_.settle, longest - std::min(longest, waited(name)));
}

void Planner::schedule(Name name, const Node& node) {
  if ((name.needs_content || name.needs_attributes) && can_publish(node)) {
    if (name.since == 0) inherit_wait(name, ledger_.next_id(), wall_time_ns());
    const std::string path = tree_.path_of(name);
    name.due = tree_.is_withheld(path) ? kWithheld : due_for(node, settling_time(name, node, path));
  } else {
    clear_wait(name);
  }
  rows_.update(name);
}

void Planner::settle(const Name& name) {
  const auto node = rows_.get<Node>(name.node);
  const std::optional<Version> draft = rows_.find<Version>(node.draft);
  const bool rewriting = draft && draft->cause.empty() && waited(name) < options_.settle_temporary;
  if (rewriting && name.due > kUrgentDirectory) {
    rows_.set_due(name, due_in(std::max<Duration>(options_.settle, std::chrono::milliseconds(100))));
  } else {
    announce(name.id);
    refresh(node.id);
  }
}

void Planner::announce(Id name_id) {
  auto name = rows_.get<Name>(name_id);
  if (name.due == kNotDue) return;
  const auto node = rows_.get<Node>(name.node);
  if (!can_publish(node) || tree_.is_withheld(tree_.path_of(name))) return schedule(name, node);

  announce_directory(name.parent);
  if (name.needs_content) queue_content(name, node);
  if (name.needs_attributes) {
    Step step = step_for(OperationKind::attributes, name, node);
    queue_.append(step);
    name.needs_attributes = false;
  }
  clear_wait(name);
  rows_.update(name);
}

void Planner::announce_directory(Id node) {
  std::optional<Name> name = tree_.name_of_directory(node);
  if (!name || name->announced) return;
  announce_directory(name->parent);
  queue_content(*name, rows_.get<Node>(node));
  // Its attributes keep their own time, which is after that of its content.
  if (!name->needs_attributes) clear_wait(*name);
  rows_.update(*name);
}

/// Another name under which the destination has the node's present content.
std::optional<Name> Planner::twin_of(Id name, Id node) {
  for (Name& other : rows_.names_of(node)) {
    if (other.id != name && other.announced && !other.needs_content) return std::move(other);
  }
  return std::nullopt;
}

void Planner::queue_content(Name& name, const Node& node) {
  Step step = step_for(OperationKind::file, name, node);
  if (node.is_directory()) {
    step.kind = OperationKind::directory;
  } else {
    if (const std::optional<Name> twin = node.links > 1 ? twin_of(name.id, node.id) : std::nullopt) {
      step.kind = OperationKind::link;
      step.source = tree_.path_of(*twin);
      add_directory_owners(rows_, tree_, twin->parent, true, step);
    } else if (node.is_regular()) {
      const auto sealed = rows_.get<Version>(node.sealed);
      step.lane = Queue::lane_for(sealed.size_bytes);
      step.reach_bytes = sealed.reach.up_to_bytes;
      name.needs_attributes = false;
    } else {
      step.kind = OperationKind::symlink;
      step.target = node.target;
      name.needs_attributes = false;
    }
  }
  step.first = !std::exchange(name.announced, true);
  step.replaces = std::exchange(name.replaces_remote, RemoteOwnership::none);
  name.needs_content = false;
  queue_.append(step);
}

Step Planner::step_for(OperationKind kind, const Name& name, const Node& node) {
  Step step{.kind = kind,
            .path = tree_.path_of(name),
            .attributes = node.attributes,
            .user = {node.attributes.uid, node.attributes.gid},
            .node = node.id,
            .name = name.id,
            .version = node.sealed,
            .since = name.since,
            .changed_ns = name.changed_ns};
  if (node.draft != 0 && node.sealed != 0)
    step.attributes.mtime_ns = rows_.get<Version>(node.sealed).mtime_ns;
  add_directory_owners(rows_, tree_, name.parent, false, step);
  return step;
}

void Planner::queue_removal(const std::string& path, RemoteOwnership claim, const Attributes& attributes,
                            User user) {
  if (claim == RemoteOwnership::none) return;
  Step step{.kind = OperationKind::remove,
            .path = path,
            .attributes = attributes,
            .user = user,
            .replaces = claim,
            .due = due_in(options_.settle),
            .reach_bytes = 0};
  add_directory_owners(rows_, tree_, path, false, step);
  queue_.append(step);
}

RemoteOwnership Planner::absorb_removal(const std::string& path, const Node& successor) {
  if (successor.is_directory()) return RemoteOwnership::none;
  const std::optional<Step> last = queue_.latest_near(path);
  if (!last || last->kind != OperationKind::remove || last->path != path || last->out ||
      S_ISDIR(last->attributes.mode)) {
    return RemoteOwnership::none;
  }
  queue_.erase(*last);
  return last->replaces;
}

std::vector<Step> Planner::changes_of(Id node) {
  std::vector<Step> steps = rows_.steps_of(node);
  std::erase_if(steps, [](const Step& step) { return step.only_reads(); });
  return steps;
}

bool Planner::can_withdraw(const Step& step, Id leaving) {
  // What may have arrived is better renamed than sent again, but a removal covers either case.
  if (step.errand || step.out || (step.maybe_done && !step.blocked() && step.name != leaving)) return false;
  switch (step.kind) {
    case OperationKind::rename:
      return false;
    case OperationKind::directory:
      return queue_.latest_near(step.path)->id == step.id;
    case OperationKind::link: {
      // Once delivered, the file is safe only at the destination, where its source may be about to go.
      const std::optional<Version> version = rows_.find<Version>(step.version);
      if (!version || version->delivered_ns == 0 || twin_of(step.name, step.node)) return true;
      const auto depends_on_it = [&](const Name& other) {
        return other.id != leaving && other.needs_content;
      };
      return step.name == leaving && std::ranges::none_of(rows_.names_of(step.node), depends_on_it);
    }
    default:
      return true;
  }
}

bool Planner::withdraw(Id node, Id leaving) {
  bool was_blocked = false;
  std::vector<Step> steps = changes_of(node);
  for (; !steps.empty() && can_withdraw(steps.back(), leaving); steps.pop_back()) {
    was_blocked |= steps.back().blocked();
    undo(steps.back());
  }
  return was_blocked;
}

void Planner::withdraw_below(const std::string& path) {
  std::vector<std::pair<Id, Id>> steps_and_nodes;
  rows_.each_step_at(path, true, [&](const Step& step) {
    // A step whose name is gone delivers a file that a doubtful one has replaced here.
    if (rows_.find<Name>(step.name)) steps_and_nodes.emplace_back(step.id, step.node);
    return true;
  });
  std::ranges::sort(steps_and_nodes, std::greater());
  for (const auto& [step, node] : steps_and_nodes) {
    withdraw(node);
    refresh(node);
  }
}

void Planner::give_up(const Step& step) {
  queue_.erase(step);
  weaken_claims_behind(rows_, tree_, queue_, step);
}

void Planner::undo(const Step& step) {
  give_up(step);
  restore_needs(step);
}

void Planner::restore_needs(const Step& step) {
  std::optional<Name> name = rows_.find<Name>(step.name);
  if (!name) return;
  if (step.kind == OperationKind::attributes) {
    name->needs_attributes = true;
  } else if (step.kind != OperationKind::rename) {
    name->needs_content = true;
  }
  if (step.first) {
    name->announced = false;
    if (step.kind != OperationKind::directory) {
      name->replaces_remote = std::max(name->replaces_remote, claim_left_by(step));
    } else if (step.maybe_done) {
      queue_removal(step.path, RemoteOwnership::sure, step.attributes, step.user);
    }
  }
  inherit_wait(*name, step.since, step.changed_ns);
  schedule(*name, rows_.get<Node>(step.node));
}

void Planner::undo_all(Id node) {
  for (std::vector<Step> steps = changes_of(node); !steps.empty(); steps.pop_back()) undo(steps.back());
}

void Planner::start_over(Id node) {
  std::set<Id> moved_on;
  for (std::vector<Step> steps = changes_of(node); !steps.empty(); steps.pop_back()) {
    Step step = steps.back();
    const bool renames = step.kind == OperationKind::rename;
    const RemoteOwnership left = claim_left_by(step);
    std::optional<Name> name = rows_.find<Name>(step.name);
    if (left != RemoteOwnership::none && moved_on.contains(step.name)) {
      queue_.make_removal(step, step.path, left, kNotDue);
      step.replaces = RemoteOwnership::none;
      step.maybe_done = false;
      restore_needs(step);
    } else {
      if (name && renames && left != RemoteOwnership::none) {
        name->replaces_remote = left;
        rows_.update(*name);
      }
      undo(step);
    }
    if (renames) moved_on.insert(step.name);
  }
}

std::optional<FileState> Planner::derive_state(const Node& node, const std::vector<Name>& names,
                                               const std::vector<Step>& steps) {
  const auto any_step = [&](auto is) {
    return std::ranges::any_of(steps, [&](const Step& step) { return !step.only_reads() && is(step); });
  };
  const bool blocked = any_step([](const Step& step) { return step.blocked(); });
  if (node.links == 0) return std::nullopt;
  if (node.is_directory()) return blocked ? std::optional(FileState::blocked) : std::nullopt;

  if (const std::optional<Version> shown = rows_.find<Version>(node.draft != 0 ? node.draft : node.sealed)) {
    if (shown->status == VersionStatus::lost) return FileState::lost;
    if (shown->status == VersionStatus::draft)
      return shown->cause.empty() ? FileState::writing : FileState::held;
  }
  if (std::ranges::any_of(names, [](const Name& name) { return name.due == kWithheld; }))
    return FileState::held;
  if (blocked) return FileState::blocked;
  if (any_step([](const Step& step) { return step.out; })) return FileState::sending;
  const bool pending = any_step([](const Step& /*step*/) { return true; }) ||
                       std::ranges::any_of(names, [](const Name& name) { return name.due != kNotDue; });
  return pending ? FileState::queued : FileState::delivered;
}

void Planner::refresh(Id id) {
  if (id == 0) return;
  std::optional<Node> node = rows_.find<Node>(id);
  if (node && node->links == 0 && !store_.is_pinned(id)) {
    rows_.erase(*node);
    node.reset();
  }
  const std::vector<Name> names = rows_.names_of(id);
  const std::vector<Step> steps = rows_.steps_of(id);
  store_.tidy(id, node ? &*node : nullptr, steps, std::ranges::any_of(names, &Name::needs_content));
  if (!node) return;
  const std::optional<FileState> state = derive_state(*node, names, steps);
  node->state = state;
  const bool has_arrived =
      steps.empty() && node->draft == 0 && std::ranges::none_of(names, [](const Name& name) {
        return name.needs_content || name.needs_attributes;
      });
  if (has_arrived) note_owner_delivered(*node);
  rows_.update(*node);
}

}  // namespace penstock::spool
