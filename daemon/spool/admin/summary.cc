#include "spool/admin/summary.h"

#include "base/text.h"
#include "spool/recovery/orphans.h"

namespace penstock::spool {
namespace {

FileCount& tally_of(Summary& summary, FileState state) {
  return summary.by_state[static_cast<size_t>(state)];
}

void count_as_blocked(Summary& summary, FileCount part) {
  FileCount& queued = tally_of(summary, FileState::queued);
  FileCount& blocked = tally_of(summary, FileState::blocked);
  queued = {queued.files - part.files, queued.bytes - part.bytes};
  blocked = {blocked.files + part.files, blocked.bytes + part.bytes};
}

void count_files(Core& core, Reporter& reporter, Summary& summary) {
  for (const StateTally& tally : core.rows.tallies(reporter.only_uid())) {
    tally_of(summary, tally.state) = {tally.files, tally.bytes};
  }
  if (core.traffic.peer == PeerState::refusing) {
    count_as_blocked(summary, tally_of(summary, FileState::queued));
  } else {
    const StateTally behind = core.rows.behind_blocked(reporter.only_uid());
    count_as_blocked(summary, {behind.files, behind.bytes});
  }
  for (const auto& [id, file] : core.open_files) {
    const auto node = core.rows.get<Node>(id);
    if (!file->size_bytes || !node.state || !reporter.owns(node.attributes)) continue;
    tally_of(summary, *node.state).bytes += *file->size_bytes - node.size_bytes;
  }
}

void add_report(Core& core, Reporter& reporter, Id node, std::vector<FileReport>& reports) {
  const std::vector<Name> names = core.rows.names_of(node);
  if (names.empty()) return;
  std::optional<FileReport> file = reporter.report(names[0], core.tree.path_of(names[0]));
  if (file && reporter.owns(file->attributes)) reports.push_back(std::move(*file));
}

void list_files(Core& core, Reporter& reporter, Summary& summary) {
  core.rows.each_troubled_node([&](const Node& node) {
    if (reporter.owns(node.attributes)) add_report(core, reporter, node.id, summary.troubled);
    return summary.troubled.size() < kMostReported;
  });
  core.rows.each_blocked_step([&](const Step& step) {
    if (!reporter.owns(step) || core.rows.find<Name>(step.name)) return true;
    ++tally_of(summary, FileState::blocked).files;
    if (summary.troubled.size() < kMostReported) summary.troubled.push_back(reporter.report(step, step));
    return true;
  });
  for (const auto& [id, out] : core.traffic.out) {
    if (out.lane != Lane::large) continue;
    const auto step = core.rows.get<Step>(id);
    if (step.kind == OperationKind::file) add_report(core, reporter, step.node, summary.sending);
  }
}

void find_oldest(Core& core, Reporter& reporter, Summary& summary) {
  const auto consider = [&](int64_t ns) {
    if (summary.oldest_undelivered_ns == 0 || ns < summary.oldest_undelivered_ns)
      summary.oldest_undelivered_ns = ns;
  };
  core.rows.each_step([&](const Step& step) {
    if (step.only_reads() || !reporter.owns(step)) return true;
    consider(step.changed_ns);
    return false;
  });
  core.rows.each_due_name(kNotDue, kWithheld - 1, [&](const Name& name) {
    if (!reporter.is_privileged() && !reporter.owns(core.rows.get<Node>(name.node).attributes)) return true;
    ++summary.operations;
    consider(name.changed_ns);
    return true;
  });
}

void list_problems(Core& core, const Reporter& reporter, std::vector<std::string>& problems) {
  const std::string spool = printable(core.options.directory);
  if (std::string problem = core.ledger->problem(); !problem.empty()) problems.push_back(std::move(problem));
  if (core.store.free_bytes() < std::min(kMiB, core.store.used_bytes() / 16 + 1)) {
    problems.emplace_back(
        "the spool is full, so writes wait for delivery or fail. Restore delivery, discard held files, or "
        "give it more room (spool_limit, or its disk).");
  }
  if (core.store.is_out_of_inodes()) {
    problems.push_back(
        fmt::format("the disk of the spool {} is out of inodes, so no file can be created. Restore delivery, "
                    "or remove files there.",
                    spool));
  }
  if (const uint64_t rescued = core.rows.get<Meta>(1).rescued_files; rescued > 0) {
    problems.push_back(
        fmt::format("the ledger has lost the names of some files, and {}/{} has their data ({} in all). Copy "
                    "what you need "
                    "into the mount, remove the rest, and run `penstock acknowledge`.",
                    spool, kLostAndFound, rescued));
  }
  for (const auto& [delay, seen] : core.traffic.delays) {
    const auto& [uid, cause] = delay;
    if (steady_time() - seen <= InFlight::kDelayLifetime && reporter.owns(Attributes{.uid = uid}))
      problems.push_back("some changes are delayed, and are being tried again: " + cause);
  }
}

}  // namespace

Summary summarize(Core& core, Reporter& reporter) {
  Summary summary{.spool_bytes = core.store.used_bytes(),
                  .limit_bytes = core.options.limit_bytes,
                  .operations = core.rows.count_steps(reporter.only_uid()),
                  .paused = core.traffic.paused,
                  .missing_since_ns = core.rows.get<Meta>(1).missing_since_ns};
  count_files(core, reporter, summary);
  list_files(core, reporter, summary);
  find_oldest(core, reporter, summary);
  list_problems(core, reporter, summary.problems);
  return summary;
}

}  // namespace penstock::spool
