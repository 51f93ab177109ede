#include "spool/queue/preconditions.h"

#include "spool/core.h"
#include "spool/queue/residue.h"

namespace penstock::spool {
namespace {

/// File times come from a clock that lags by up to a tick.
constexpr int64_t kClockTickNs = 20'000'000;

/// Reading an empty file never reaches the daemon, so being able to read has to count as reading.
bool consults(int flags) { return (flags & O_APPEND) != 0 || (flags & O_ACCMODE) != O_WRONLY; }

void widen_reach(Rows& rows, Id version_id) {
  std::optional<Version> version = rows.find<Version>(version_id);
  if (!version) return;
  version->reach = {};
  rows.update(*version);
}

}  // namespace

Reach reach_of_creation(int flags) {
  if ((flags & (O_TRUNC | O_EXCL)) != 0) return {};
  return {.up_to_bytes = 0, .consulted = consults(flags)};
}

Reach reach_of_continuation(const Version& sealed) {
  return sealed.delivered_ns == 0 ? sealed.reach : Reach{.up_to_bytes = 0, .consulted = true};
}

void note_opening(Rows& rows, const Node& node, int flags) {
  if (!consults(flags)) return;
  std::optional<Version> shown = rows.find<Version>(node.draft != 0 ? node.draft : node.sealed);
  if (!shown || !shown->reach.up_to_bytes || shown->delivered_ns != 0) return;
  shown->reach.consulted = true;
  rows.update(*shown);
}

void note_renaming(Rows& rows, const Node& node) {
  widen_reach(rows, node.draft);
  widen_reach(rows, node.sealed);
}

Reach Overwriting::extend(Reach reach) const {
  if (!reach.up_to_bytes || emptied_) return {};
  reach.consulted |= appended_;
  if (reach.consulted) return reach;
  return cut_ ? Reach() : Reach{.up_to_bytes = std::max(*reach.up_to_bytes, prefix_bytes_)};
}

std::optional<Precondition> precondition_of(Core& core, const Step& step) {
  if (step.only_reads() || S_ISDIR(step.attributes.mode)) return std::nullopt;
  // It replaces nothing, but these help the receiver to recognise its file.
  if (step.kind == OperationKind::attributes) return Precondition{.own = own_contents_at(core.rows, step)};
  const bool removes = step.kind == OperationKind::remove;
  const bool spares_unseen = step.reach_bytes && (removes || !core.options.replace_unseen);
  const bool may_be_outdated = step.decided_ns < core.rows.get<Meta>(1).gap_until_ns;
  if (!spares_unseen && !may_be_outdated) return std::nullopt;

  Precondition precondition{.own = own_contents_at(core.rows, step)};
  if (spares_unseen && !removes) precondition.foreign_up_to_bytes = step.reach_bytes;
  // Without any, the name comes from a ledger that kept no such record, and only its claim is known.
  if (spares_unseen && removes && !precondition.own.empty()) precondition.foreign_up_to_bytes.reset();
  if (may_be_outdated)
    precondition.newer_from_ns = step.decided_ns + core.traffic.met.clock_ahead_ns - kClockTickNs;
  return precondition;
}

bool overrule(Core& core, Step step) {
  if (!step.blocked() || step.error.code != EEXIST || !precondition_of(core, step)) return false;
  if (step.kind == OperationKind::file) widen_reach(core.rows, step.version);
  step.reach_bytes.reset();
  step.decided_ns = wall_time_ns();
  step.due = kNotDue;
  core.rows.update(step);
  return true;
}

}  // namespace penstock::spool
