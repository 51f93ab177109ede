#include "spool/admin/reporter.h"

#include <unistd.h>

#include <algorithm>

#include "base/path.h"
#include "base/text.h"

namespace penstock::spool {

Reporter::Reporter(Core& core, Caller caller)
    : core_(core), caller_(std::move(caller)), privileged_(is_administrator(caller_.user.uid)) {}

std::optional<uint32_t> Reporter::only_uid() const {
  return privileged_ ? std::nullopt : std::optional(caller_.user.uid);
}

bool Reporter::may(const Attributes& attributes, uint32_t access) const {
  const bool in_group =
      attributes.gid == caller_.user.gid || std::ranges::count(caller_.groups, attributes.gid) > 0;
  const int shift = attributes.uid == caller_.user.uid ? 6 : in_group ? 3 : 0;
  return caller_.user.uid == 0 || ((attributes.mode >> shift) & access) == access;
}

Result<Name> Reporter::resolve(const std::string& path, bool if_writable) {
  Name name{.node = kRoot};
  auto node = core_.rows.get<Node>(kRoot);
  bool found = true;
  for (std::string_view rest = path; found && !rest.empty();) {
    const bool searchable = node.is_directory() && (privileged_ || may(node.attributes, X_OK));
    const std::optional<Name> child =
        searchable ? core_.rows.child(node.id, pop_component(rest)) : std::nullopt;
    found = child.has_value();
    if (found) node = core_.rows.get<Node>((name = *child).node);
  }
  if (found &&
      (node.is_directory() || (if_writable ? may_have_written(node.attributes) : owns(node.attributes))))
    return name;
  return fail(ENOENT,
              "the mount has no {}{}. Check the name; a file that was removed or forgotten has no receipt.",
              printable(path), privileged_ ? "" : " of yours");
}

std::optional<Step> Reporter::blocker_of(Id node) {
  for (const Step& step : core_.planner.changes_of(node)) {
    if (std::optional<Step> blocker = core_.queue.blocker_of(step)) return blocker;
  }
  return std::nullopt;
}

std::string Reporter::blocked_cause(const Step& blocker, bool own_step) const {
  if (own_step) return blocker.error.message;
  if (!owns(blocker))
    return "it waits for a change by another user that the destination refuses. Ask an administrator.";
  return fmt::format("it waits for {}: {}", printable(blocker.path), blocker.error.message);
}

std::optional<FileReport> Reporter::report(const Name& name, std::string path) {
  const Result<Node> node = core_.live_node(name.node);
  if (!node || !node->state) return std::nullopt;
  FileReport report{.path = std::move(path),
                    .state = *node->state,
                    .attributes = node->attributes,
                    .size_bytes = node->size_bytes};
  const std::optional<Version> shown =
      core_.rows.find<Version>(node->draft != 0 ? node->draft : node->sealed);
  if (shown && shown->status == VersionStatus::sealed) report.digest = shown->digest;
  // Until a new draft is sealed, the loss of what was closed before it stands.
  const auto sealed =
      report.state == FileState::writing ? core_.rows.find<Version>(node->sealed) : std::nullopt;
  const bool hides_loss = sealed && sealed->status == VersionStatus::lost;
  if (hides_loss) report.state = FileState::lost;
  explain(report, *node, hides_loss ? sealed : shown);
  return report;
}

void Reporter::explain(FileReport& report, const Node& node, const std::optional<Version>& shown) {
  switch (report.state) {
    case FileState::delivered:
      report.delivered_ns = shown ? shown->delivered_ns : node.ctime_ns;
      break;
    case FileState::writing:
      if (const OpenFile* const file = core_.find_open(node.id);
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
      for (const Step& step : core_.rows.steps_of(node.id)) {
        const auto out = core_.traffic.out.find(step.id);
        if (out != core_.traffic.out.end()) report.done_bytes = out->second.progress->done_bytes;
      }
      break;
    case FileState::queued:
    case FileState::blocked:
      if (const std::optional<Step> blocker = blocker_of(node.id)) {
        report.state = FileState::blocked;
        report.cause = blocked_cause(*blocker, blocker->node == node.id);
      } else if (core_.traffic.peer == PeerState::refusing) {
        report.state = FileState::blocked;
        report.cause = core_.traffic.peer_cause;
      }
      break;
  }
}

FileReport Reporter::report(const Step& step, const Step& blocker) {
  const std::optional<Name> name = core_.rows.find<Name>(step.name);
  const std::optional<Version> version = core_.rows.find<Version>(step.version);
  return {.path = name ? core_.tree.path_of(*name) : step.path,
          .state = FileState::blocked,
          .attributes = step.attributes,
          .size_bytes = version ? version->size_bytes : 0,
          .digest = version ? version->digest : std::nullopt,
          .cause = blocked_cause(blocker, blocker.id == step.id)};
}

FileCount Reporter::undelivered() {
  FileCount sum;
  for (const StateTally& tally : core_.rows.tallies(only_uid())) {
    if (tally.state != FileState::queued && tally.state != FileState::sending) continue;
    sum.files += tally.files;
    sum.bytes += tally.bytes;
  }
  if (privileged_) sum.bytes -= std::min(sum.bytes, core_.traffic.activity() - core_.traffic.finished);
  return sum;
}

}  // namespace penstock::spool
