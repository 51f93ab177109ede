#include "spool/admin/file_commands.h"

#include <algorithm>

#include "base/text.h"
#include "spool/api/file_system.h"
#include "spool/dispatch/outcomes.h"
#include "spool/mount/node_stat.h"
#include "spool/names/kernel_names.h"
#include "spool/names/owners.h"

namespace penstock::spool {
namespace {

class AdminCall final : public Call {
 public:
  User user() const override { return {}; }
  void step_aside() override {}
};

Result<> check_closed(Core& core, const Name& name) {
  if (core.find_open(name.node) == nullptr) return {};
  return fail(EBUSY, "{} is open. Try again when it is closed.", printable(core.tree.path_of(name)));
}

/// The destination has the name elsewhere than the mount shows it. What the spool still has is sent again
/// under the new name; the rest can only leave the listing.
void disown(Core& core, Name name) {
  const auto node = core.rows.get<Node>(name.node);
  const std::optional<Version> sealed = core.rows.find<Version>(node.sealed);
  if (node.is_regular() && node.draft == 0 && (!sealed || sealed->blob == 0)) return unlist(core, name);
  forget_former_owners(core.rows, node.id);
  name.announced = false;
  name.needs_content = true;
  core.planner.schedule(name, node);
  core.planner.refresh(node.id);
}

void give_up_steps(Core& core, const Name& target, const std::vector<Step>& steps) {
  const bool renamed = std::ranges::count(steps, OperationKind::rename, &Step::kind) > 0;
  const bool rename_refused =
      !steps.empty() && steps.front().kind == OperationKind::rename && steps.front().blocked();
  const std::string path = core.tree.path_of(target);
  if (core.rows.get<Node>(target.node).is_directory() && renamed) {
    core.planner.withdraw_below(path);
    core.tree.each_below(target.node, [&](const Name& below) { disown(core, below); });
  }
  core.planner.undo_all(target.node);

  auto node = core.rows.get<Node>(target.node);
  if (rename_refused) {
    for (const Name& name : core.rows.names_of(node.id)) {
      const auto moves_it = [&](const Step& step) {
        return step.kind == OperationKind::rename && step.name == name.id;
      };
      if (!name.announced || std::ranges::any_of(steps, moves_it)) disown(core, name);
    }
    return core.planner.refresh(node.id);
  }
  const bool content_is_given_up = std::ranges::any_of(
      core.rows.names_of(node.id), [](const Name& name) { return name.announced && name.needs_content; });
  if (content_is_given_up && node.is_regular()) {
    node.sealed = node.receipt;
    core.rows.update(node);
  }
  for (Name name : core.rows.names_of(node.id)) {
    name.needs_attributes = false;
    name.needs_content = !name.announced;
    if (node.is_directory() ? !name.announced && core.tree.is_empty(node.id) : !name.announced || renamed) {
      unlist(core, name);
    } else {
      core.planner.schedule(name, node);
    }
  }
  if (node.is_regular() && node.draft == 0 && core.rows.find<Node>(node.id)) drop_draft(core, node.id);
  core.planner.refresh(node.id);
}

bool overrule_steps_of(Core& core, Id name_id) {
  const std::optional<Name> name = core.rows.find<Name>(name_id);
  if (!name) return false;
  bool any = false;
  for (const Step& step : core.planner.changes_of(name->node)) any |= overrule(core, step);
  return any;
}

}  // namespace

Result<bool> publish_file(Core& core, Id name_id) {
  const Id node = TRY(core.transact([&]() -> Result<Id> {
    const std::optional<Name> name = core.rows.find<Name>(name_id);
    const auto draft = name ? core.rows.find<Version>(core.rows.get<Node>(name->node).draft) : std::nullopt;
    if (!draft || draft->status != VersionStatus::draft) return 0;
    const OpenFile* const file = core.find_open(name->node);
    return !draft->cause.empty() || (file != nullptr && !file->unrecorded.empty()) ? name->node : 0;
  }));
  if (node == 0) return core.transact([&]() -> Result<bool> { return overrule_steps_of(core, name_id); });
  AdminCall call;
  TRY(Files(core).vouch_for(call, node));
  return true;
}

Result<bool> discard_file(Core& core, Reporter& reporter, const Name& name) {
  const auto node = core.rows.get<Node>(name.node);
  const std::optional<FileReport> file = reporter.report(name, "");
  const bool stuck_directory = node.is_directory() && reporter.blocker_of(node.id);
  if (!stuck_directory && (!file || file->state < FileState::blocked)) return false;
  TRY(check_closed(core, name));
  TRY(check_not_being_put(core, node));

  const std::vector<Step> steps = core.planner.changes_of(node.id);
  if (node.draft != 0) {
    drop_draft(core, node.id);
  } else if (name.due == kWithheld) {
    unlist(core, name);
  } else if (std::ranges::any_of(steps, &Step::out)) {
    return fail(EAGAIN, "{} is being tried again just now. Run `penstock pause` first.",
                printable(core.tree.path_of(name)));
  } else if (node.is_directory() && steps.front().kind == OperationKind::directory &&
             !core.tree.is_empty(node.id)) {
    return false;
  } else {
    give_up_steps(core, name, steps);
  }
  // Failing undoes all of the above.
  if (may_be_in_use(core, node.id) && !core.rows.find<Name>(name.id)) {
    return fail(EBUSY, "a program is working in {}. Try again when it has left.",
                printable(core.tree.path_of(name)));
  }
  return true;
}

void discard_step(Core& core, const Step& step) {
  if (step.kind == OperationKind::rename) {
    // What would follow it would act on whatever else has the new name.
    std::vector<Step> later = core.planner.changes_of(step.node);
    std::erase_if(later, [&](const Step& other) {
      return other.id <= step.id || other.name != step.name || other.kind == OperationKind::file;
    });
    for (; !later.empty(); later.pop_back()) core.planner.give_up(later.back());
  }
  core.planner.give_up(step);
  core.planner.refresh(step.node);
}

Result<bool> forget_file(Core& core, const Name& name) {
  const auto node = core.rows.get<Node>(name.node);
  const bool settled = node.is_directory() ? core.tree.is_empty(node.id) && name.due == kNotDue
                                           : node.state == FileState::delivered;
  // A step on a directory above may have yet to move it.
  if (!settled || core.find_open(node.id) != nullptr || may_be_in_use(core, node.id) ||
      !core.rows.steps_of(node.id).empty() || core.queue.latest_near(core.tree.path_of(name))) {
    return false;
  }
  unlist(core, name);
  return true;
}

}  // namespace penstock::spool
