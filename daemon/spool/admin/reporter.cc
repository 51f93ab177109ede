#include "spool/admin/reporter.h"

#include <utility>

#include "base/text.h"
#include "spool/queue/queue.h"

namespace penstock::spool {

std::string Reporter::blocked_cause(const Rights& rights, const Step& blocker, bool is_own_step) {
  if (is_own_step) return blocker.error.message;
  if (!rights.owns(blocker))
    return "it waits for a change by another user that the destination refuses. Ask an administrator.";
  return fmt::format("it waits for {}: {}", printable(blocker.path), blocker.error.message);
}

std::optional<FileReport> Reporter::report(Transaction& tx, const Rights& rights, const Name& name) const {
  const Result<Node> node = open_files_.live_node(tx, name.node);
  if (!node || !node->state) return std::nullopt;
  FileReport report{.path = tree_.path_of(tx, name),
                    .state = *node->state,
                    .attributes = node->attributes,
                    .size_bytes = node->size_bytes};
  const std::optional<Version> shown = tx.versions.find(node->shown());
  if (shown && shown->status == VersionStatus::sealed) report.digest = shown->digest;
  // Until a new draft is sealed, the loss of what was closed before it stands.
  const auto sealed = report.state == FileState::writing ? tx.versions.find(node->sealed) : std::nullopt;
  const bool hides_loss = sealed && sealed->status == VersionStatus::lost;
  if (hides_loss) report.state = FileState::lost;
  explain(tx, rights, report, *node, hides_loss ? sealed : shown);
  return report;
}

void Reporter::explain(Transaction& tx, const Rights& rights, FileReport& report, const Node& node,
                       const std::optional<Version>& shown) const {
  switch (report.state) {
    case FileState::delivered:
      report.delivered_ns = shown ? shown->delivered_ns : node.ctime_ns;
      break;
    case FileState::writing:
      if (const OpenFile* const file = open_files_.find(node.id);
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
        report.done_bytes = in_flight_.done_bytes(step->id);
      break;
    case FileState::queued:
    case FileState::blocked:
      if (const std::optional<Step> blocker = Blockers().of_node(tx, node.id)) {
        report.state = FileState::blocked;
        report.cause = blocked_cause(rights, *blocker, blocker->node == node.id);
      } else if (sender_.is_refused()) {
        report.state = FileState::blocked;
        report.cause = sender_.report().cause;
      }
      break;
  }
}

FileReport Reporter::report(Transaction& tx, const Step& step, std::string cause) const {
  const std::optional<Name> name = tx.names.find(step.name);
  const std::optional<Version> version = tx.versions.find(step.version);
  return {.path = name ? tree_.path_of(tx, *name) : step.path,
          .state = FileState::blocked,
          .attributes = step.attributes,
          .size_bytes = version ? version->size_bytes : 0,
          .digest = version ? version->digest : std::nullopt,
          .cause = std::move(cause)};
}

}  // namespace penstock::spool
