#include "spool/admin/reporter.h"

#include <utility>

#include "base/text.h"
#include "spool/names/hidden_names.h"
#include "spool/queue/conflicts.h"
#include "spool/queue/hidden_directories.h"
#include "spool/queue/queue.h"

namespace penstock::spool {
namespace {

/// Each costs a look through its scope.
constexpr size_t kMostWaitingReported = 10;

}  // namespace

std::string Reporter::blocked_cause(Transaction& tx, const Rights& rights, const Step& blocker,
                                    bool is_own_step) {
  if (is_own_step) return blocker.error.message;
  if (!rights.owns(blocker)) {
    return fmt::format("it waits for a change by another user that {}. Ask an administrator.",
                       blocker.is_barrier() ? "is blocked" : "the destination refuses");
  }
  return fmt::format("it waits for {}: {}", printable(shown_path(tx, blocker.path)), blocker.error.message);
}

std::string Reporter::waiting_cause(Transaction& tx, const Rights& rights, const Step& barrier) const {
  if (barrier.is_waiting_removal()) {
    const std::optional<std::string> path = parts_.removals.awaited_by(tx, barrier);
    if (!path) return "";
    return "its removal waits for " + (rights.owns({.uid = barrier.user.uid})
                                           ? printable(shown_path(tx, *path))
                                           : "another user's changes");
  }
  const std::optional<Barriers::Awaited> awaited = parts_.barriers.awaited_by(tx, barrier);
  if (!awaited) return "";
  return "it waits for " + (rights.owns({.uid = awaited->owner}) ? printable(shown_path(tx, awaited->path))
                                                                 : "a file of another user");
}

void Reporter::add_waiting(Transaction& tx, const Rights& rights, const PathRange& range,
                           std::vector<FileReport>& reports,
                           const std::function<bool(const Step&)>& counts) const {
  Blockers blockers;
  for (const Step& barrier : tx.steps.barriers(rights.only_uid(), range, kMostReported)) {
    if (reports.size() >= kMostWaitingReported) return;
    if (is_detour(barrier) || (counts && !counts(barrier)) || blockers.of(tx, barrier)) continue;
    FileReport waiting = report(tx, barrier, waiting_cause(tx, rights, barrier));
    waiting.state = FileState::queued;
    if (!waiting.cause.empty()) reports.push_back(std::move(waiting));
  }
}

/// Nothing counts as delivered while it lies under a hidden name.
void Reporter::explain_barriers(Transaction& tx, const Rights& rights, FileReport& report,
                                const Name& name) const {
  std::optional<Step> barrier;
  if (report.state == FileState::queued) barrier = tx.steps.last_change_of(name.node);
  if (report.state == FileState::delivered) {
    const std::string path = parts_.tree.path_of(tx, name);
    const std::vector<Id> hidden = hidden_names_in(path);
    barrier = hidden.empty() ? latest_at_or_above(tx, path) : tx.steps.reveal_of(hidden.back());
    if (hidden.empty() && !(barrier && is_revealing_rename(*barrier))) return;
    report.state = FileState::queued;
    report.delivered_ns = 0;
    if (!barrier) return;
    if (const std::optional<Step> blocker = Blockers().of(tx, *barrier)) {
      report.state = FileState::blocked;
      report.cause = blocked_cause(tx, rights, *blocker, blocker->name == name.id);
    } else if (barrier->name != name.id) {
      report.cause = fmt::format("it waits for {} to get its name", printable(shown_path(tx, barrier->path)));
    }
  }
  if (barrier && barrier->is_barrier() && report.cause.empty())
    report.cause = waiting_cause(tx, rights, *barrier);
}

std::optional<FileReport> Reporter::report(Transaction& tx, const Rights& rights, const Name& name) const {
  const Result<Node> node = parts_.open_files.live_node(tx, name.node);
  if (!node) return std::nullopt;
  std::optional<FileState> state = node->state;
  if (!state && name.is_hidden()) {
    state = FileState::delivered;
  } else if (const std::optional<Step> last = state ? std::nullopt : tx.steps.last_change_of(name.node);
             last && last->is_barrier()) {
    state = FileState::queued;
  }
  if (!state) return std::nullopt;
  FileReport report{.path = shown_path(tx, parts_.tree.path_of(tx, name)),
                    .state = *state,
                    .attributes = node->attributes,
                    .size_bytes = node->size_bytes};
  const std::optional<Version> shown = tx.versions.find(node->shown());
  if (shown && shown->status == VersionStatus::sealed && shown->joint_at == 0 && !shown->is_unread())
    report.digest = shown->digest;
  if (shown) report.sums = shown->sums();
  // Until a new draft is sealed, the loss of what was closed before it stands.
  const auto sealed = report.state == FileState::writing ? tx.versions.find(node->sealed) : std::nullopt;
  const bool hides_loss = sealed && sealed->status == VersionStatus::lost;
  if (hides_loss) report.state = FileState::lost;
  explain(tx, rights, report, *node, hides_loss ? sealed : shown);
  explain_barriers(tx, rights, report, name);
  return report;
}

void Reporter::explain(Transaction& tx, const Rights& rights, FileReport& report, const Node& node,
                       const std::optional<Version>& shown) const {
  switch (report.state) {
    case FileState::delivered:
      report.delivered_ns = shown ? shown->delivered_ns : node.ctime_ns;
      break;
    case FileState::writing:
      if (const OpenFile* const file = parts_.open_files.find(node.id);
          file != nullptr && !file->unrecorded.empty()) {
        report.state = FileState::held;
        report.cause =
            "its close could not be recorded: " + file->unrecorded + " Then `penstock publish` it.";
      }
      break;
    case FileState::lost:
      report.cause = shown->cause;
      break;
    case FileState::held:
      report.cause =
          shown && !shown->cause.empty()
              ? shown->cause + ". Write it again, `penstock publish` it as it is, or `penstock discard` it."
              : "its path matches a `hold` pattern of the mount. Rename it to have it sent.";
      break;
    case FileState::sending:
      if (const std::optional<Step> step = tx.steps.first_of(node.id))
        report.done_bytes = parts_.in_flight.done_bytes(step->id);
      break;
    case FileState::queued:
    case FileState::blocked:
      if (const std::optional<Step> blocker = Blockers().of_node(tx, node.id)) {
        report.state = FileState::blocked;
        report.cause = blocked_cause(tx, rights, *blocker, blocker->node == node.id);
      } else if (parts_.sender.is_refused()) {
        report.state = FileState::blocked;
        report.cause = parts_.sender.report().cause;
      }
      break;
  }
}

FileReport Reporter::report(Transaction& tx, const Step& step, std::string cause) const {
  const std::optional<Name> name = tx.names.find(step.name);
  const std::optional<Version> version = tx.versions.find(step.version);
  return {.path = shown_path(tx, name ? parts_.tree.path_of(tx, *name) : step.path),
          .state = FileState::blocked,
          .attributes = step.attributes,
          .size_bytes = version ? version->size_bytes : 0,
          .digest = version ? version->digest : std::nullopt,
          .cause = std::move(cause)};
}

}  // namespace penstock::spool
