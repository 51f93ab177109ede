#include "spool/queue/preconditions.h"

#include "spool/queue/queue.h"
#include "spool/queue/residue.h"
#include "spool/store/versions.h"

namespace penstock::spool {
namespace {

/// File times come from a clock that lags by up to a tick.
constexpr int64_t kClockTickNs = 20'000'000;

/// Reading an empty file never reaches the daemon, so being able to read has to count as reading.
bool consults(int flags) { return (flags & O_APPEND) != 0 || (flags & O_ACCMODE) != O_WRONLY; }

void set_reach(Transaction& tx, Id version_id, const Reach& reach) {
  if (tx.versions.has(version_id)) Versions::set_reach(tx, version_id, reach);
}

}  // namespace

Reach reach_of_creation(const Options& options, int flags) {
  // The mount would have shown a file that the program meant to replace.
  if (options.shows_destination && (flags & O_TRUNC) == 0) return {.up_to_bytes = 0, .consulted = true};
  if ((flags & (O_TRUNC | O_EXCL)) != 0) return {};
  return {.up_to_bytes = 0, .consulted = consults(flags)};
}

Reach reach_of_continuation(const Version& sealed) {
  return !sealed.is_delivered() ? sealed.reach : Reach{.up_to_bytes = 0, .consulted = true};
}

void note_opening(Transaction& tx, const Node& node, int flags) {
  if (!consults(flags)) return;
  const std::optional<Version> shown = tx.versions.find(node.shown());
  if (!shown || !shown->reach.up_to_bytes || shown->is_delivered()) return;
  Versions::set_reach(tx, shown->id, {.up_to_bytes = shown->reach.up_to_bytes, .consulted = true});
}

void note_renaming(Transaction& tx, const Node& node, Unseen unseen) {
  const Reach reach = unseen == Unseen::spare ? Reach{.up_to_bytes = 0, .consulted = true} : Reach();
  set_reach(tx, node.draft, reach);
  set_reach(tx, node.sealed, reach);
}

Reach Overwriting::extend(Reach reach) const {
  if (!reach.up_to_bytes || emptied_) return {};
  reach.consulted |= appended_;
  if (reach.consulted) return reach;
  return cut_ ? Reach() : Reach{.up_to_bytes = std::max(*reach.up_to_bytes, prefix_bytes_)};
}

std::optional<Precondition> precondition_of(Transaction& tx, const Options& options, const Step& step,
                                            int64_t peer_clock_ahead_ns) {
  if (step.only_reads() || S_ISDIR(step.attributes.mode)) return std::nullopt;
  // It replaces nothing, but these help the receiver to recognise its file.
  if (step.kind == OperationKind::attributes) return Precondition{.own = own_contents_at(tx, step)};
  const bool removes = step.kind == OperationKind::remove;
  const bool spares_unseen = step.reach_bytes && (removes || !options.replace_unseen);
  const bool may_be_outdated = step.decided_ns < tx.meta().gap_until_ns;
  if (!spares_unseen && !may_be_outdated) return std::nullopt;

  Precondition precondition{.own = own_contents_at(tx, step)};
  if (spares_unseen && !removes) precondition.foreign_up_to_bytes = step.reach_bytes;
  // Without any, the name comes from a ledger that kept no such record, and only its ownership is known.
  if (spares_unseen && removes && !precondition.own.empty()) precondition.foreign_up_to_bytes.reset();
  if (may_be_outdated) precondition.newer_from_ns = step.decided_ns + peer_clock_ahead_ns - kClockTickNs;
  return precondition;
}

bool overrule(Transaction& tx, const Options& options, const Step& step) {
  if (!step.is_blocked() || step.error.code != EEXIST || !precondition_of(tx, options, step, 0)) return false;
  if (step.kind == OperationKind::file) set_reach(tx, step.version, {});
  Queue::overrule(tx, step);
  return true;
}

}  // namespace penstock::spool
