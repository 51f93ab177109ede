#include "spool/dispatch/outcomes.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "spool/dispatch/fences.h"
#include "spool/queue/residue.h"

namespace penstock::spool {
namespace {

void record_receipt(Core& core, const Step& step) {
  auto version = core.rows.get<Version>(step.version);
  version.delivered_ns = wall_time_ns();
  if (version.status == VersionStatus::lost) {
    // The damage came after the last read.
    version.status = VersionStatus::sealed;
    version.cause.clear();
  }
  core.rows.update(version);
  if (std::optional<Node> node = core.rows.find<Node>(step.node)) {
    node->receipt = version.id;
    core.rows.update(*node);
  }
}

void complete_put(Core& core, const Step& step, const Checksum& checksum) {
  auto version = core.rows.get<Version>(step.version);
  version.status = VersionStatus::sealed;
  version.digest = checksum.digest();
  version.blob_bytes = BlobStore::most_bytes_for(checksum);
  version.delivered_ns = wall_time_ns();
  core.rows.update(version);
  core.rows.set_blocks(version, checksum);

  auto node = core.rows.get<Node>(step.node);
  node.attributes = step.attributes;
  node.unmasked_permissions.reset();
  node.sealed = node.receipt = std::exchange(node.draft, 0);
  core.rows.update(node);
  const auto old = core.rows.get<Name>(step.name);
  core.rows.update(Name{.id = old.id,
                        .parent = old.parent,
                        .text = old.text,
                        .node = old.node,
                        .announced = true,
                        .needs_content = false});
  if (core.notify_kernel) core.notify_kernel(node.id);
}

void end_errand(Core& core, const Step& step, const Outcome& outcome) {
  core.queue.erase(step);
  if (step.kind != OperationKind::file) return;
  if (outcome.kind == Outcome::Kind::done && outcome.checksum) {
    complete_put(core, step, *outcome.checksum);
  } else {
    drop_draft(core, step.node);
  }
}

/// Whether the name that a refused step was to create has been renamed since, so that the refusal is moot.
bool was_renamed_since(Core& core, const Step& step) {
  if (!step.first || step.kind == OperationKind::directory || step.kind == OperationKind::link) return false;
  if (std::ranges::any_of(core.planner.changes_of(step.node), &Step::errand)) return false;
  const std::optional<Name> name = core.rows.find<Name>(step.name);
  return !name ? core.rows.steps_of(step.node).size() > 1 && !core.rows.find<Node>(step.node)
               : core.tree.path_of(*name) != step.path;
}

void refuse(Core& core, Step step, const Outcome& outcome) {
  const Error& error = outcome.error;
  step.maybe_done |= outcome.maybe_done;
  if (error.message != step.error.message)
    log::warning("{} is blocked: {}", printable(step.path), error.message);
  core.queue.block(step, error);
  if (was_renamed_since(core, step)) core.planner.start_over(step.node);
}

}  // namespace

void record_silence(Core& core, const Step& step) {
  record_attempt(core, step);
  note_unconfirmed(core.rows, step);
}

void apply_outcome(Core& core, const Step& step, const Outcome& outcome) {
  if (outcome.kind == Outcome::Kind::interrupted) record_silence(core, step);
  if (outcome.maybe_done) note_unconfirmed(core.rows, step);
  if (outcome.kind == Outcome::Kind::done) note_confirmed(core.rows, step, core.traffic.met.allow_delete);

  const bool cancelled = core.traffic.out.at(step.id).progress->cancelled;
  if (outcome.kind == Outcome::Kind::interrupted && !cancelled) {
    core.queue.take_back_unanswered(step);
  } else if (outcome.kind == Outcome::Kind::postponed && !cancelled) {
    core.queue.postpone(step);
    core.traffic.note_delay(step.id, step.user.uid, outcome.error.message);
  } else if (step.errand) {
    end_errand(core, step, outcome);
  } else if (outcome.kind == Outcome::Kind::done) {
    core.queue.erase(step);
    if (step.kind == OperationKind::file) record_receipt(core, step);
  } else if (cancelled) {
    core.planner.give_up(step);
  } else if (outcome.kind == Outcome::Kind::damaged && step.kind == OperationKind::file) {
    core.rows.set_out(step, false);
    declare_lost(core, step.version, outcome.error.message);
  } else {
    refuse(core, step, outcome);
  }
  core.planner.refresh(step.node);
}

void start_errand(Core& core, Step step, const std::shared_ptr<RemoteCall>& errand) {
  step.errand = true;
  step.since = 0;
  step.changed_ns = 0;
  core.queue.append(step);
  core.ledger->after_commit([&core, errand, id = step.id] {
    errand->step = id;
    core.traffic.errands[id] = errand;
    core.alarm.ring_within({});
  });
}

std::optional<Step> lasting_blocker(Core& core, const Step& errand) {
  std::optional<Step> blocker = core.queue.blocker_of(errand);
  if (!blocker || blocker->refused_at > errand.id) return blocker;
  if (blocker->due != kNotDue) {
    core.queue.hasten(*blocker);
    core.alarm.ring_within({});
  }
  return std::nullopt;
}

void abandon_errand(Core& core, Id id) {
  const std::optional<Step> step = core.rows.find<Step>(id);
  if (!step) return;
  if (core.traffic.out.contains(id)) {
    core.traffic.cancel(id);
  } else {
    end_errand(core, *step, {});
    core.planner.refresh(step->node);
    core.ledger->after_commit([&core, id] { core.traffic.errands.erase(id); });
  }
  core.alarm.ring_within({});
}

void declare_lost(Core& core, Id id, std::string_view cause) {
  auto version = core.rows.get<Version>(id);
  version.status = VersionStatus::lost;
  version.cause = fmt::format(
      "its copy in the spool is damaged ({}). Write the file again, or `penstock discard` it.", cause);
  core.rows.update(version);
  log::error("{} is lost: {}", printable(core.tree.any_path_of(version.node).value_or("a removed file")),
             version.cause);

  const std::vector<Step> steps = core.planner.changes_of(version.node);
  const auto carrier = std::ranges::find_if(
      steps, [&](const Step& step) { return step.kind == OperationKind::file && step.version == id; });
  if (carrier != steps.end() && !carrier->out) {
    // What follows a first version has nothing to act on; what follows a later one acts on its predecessor.
    const bool first = carrier->first;
    for (auto step = steps.rbegin(); step != steps.rend() && step->id >= carrier->id; ++step) {
      const bool about_it = step->version == id && step->kind != OperationKind::rename;
      if (!step->errand && (first || about_it)) core.planner.undo(*step);
    }
  }
  if (const std::optional<Node> node = core.rows.find<Node>(version.node)) {
    for (const Name& name : core.rows.names_of(node->id)) core.planner.schedule(name, *node);
  }
  core.planner.refresh(version.node);
}

void unlist(Core& core, const Name& name) {
  // `mv held f; penstock discard f` keeps the old f, so it no longer counts as removed.
  if (name.replaces_remote != RemoteOwnership::none)
    core.rows.drop_residue(core.tree.path_of(name), core.ledger->next_id());
  if (core.kernel && core.rows.get<Node>(name.node).links > 1)
    core.ledger->after_commit([&core, name] { core.stale_names.push_back(name); });
  core.mover.drop(name);
  if (core.notify_kernel) core.notify_kernel(name.node);
}

void drop_draft(Core& core, Id id) {
  auto node = core.rows.get<Node>(id);
  node.draft = 0;
  const std::optional<Version> sealed = core.rows.find<Version>(node.sealed);
  if (sealed) {
    node.size_bytes = sealed->size_bytes;
    node.attributes.mtime_ns = sealed->mtime_ns;
  }
  core.rows.update(node);
  for (const Name& name : core.rows.names_of(id)) {
    if (sealed && (sealed->blob != 0 || name.announced)) {
      core.planner.schedule(name, node);
    } else {
      unlist(core, name);
    }
  }
  core.planner.refresh(id);
  if (core.notify_kernel) core.notify_kernel(id);
}

}  // namespace penstock::spool
