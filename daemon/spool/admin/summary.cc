#include "spool/admin/summary.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/text.h"
#include "spool/admin/blocked_steps.h"
#include "spool/queue/hidden_directories.h"

namespace penstock::spool {
namespace {

FileCount& count_of(Summary& summary, FileState state) {
  return summary.by_state.at(static_cast<size_t>(state));
}

/// The figures are from an earlier transaction, so they may not have all of `part`.
void count_as_blocked(Summary& summary, FileCount part) {
  FileCount& queued = count_of(summary, FileState::queued);
  part = {std::min(part.files, queued.files), std::min(part.bytes, queued.bytes)};
  queued = {queued.files - part.files, queued.bytes - part.bytes};
  count_of(summary, FileState::blocked) += part;
}

}  // namespace

Result<Summary> Summarizer::summarize() {
  Summary summary =
      TRY(parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) { return take_figures(tx); }));
  TRY(count_blocked(summary));
  return summary;
}

Summary Summarizer::take_figures(Transaction& tx) {
  const std::optional<uint32_t> uid = rights_.only_uid();
  const NameRows::Pending names = tx.names.pending(uid);
  Summary summary{.by_state = tx.nodes.counts(uid),
                  .spool_bytes = parts_.account.used_bytes(),
                  .limit_bytes = parts_.account.limit_bytes(),
                  .operations = tx.steps.count(uid) + names.names,
                  .paused = parts_.sender.is_paused(),
                  .oldest_undelivered_ns = names.oldest_ns,
                  .missing_since_ns = tx.meta().missing_since_ns,
                  .problems = problems(tx)};
  if (const std::optional<Step> step = tx.steps.oldest_change(uid))
    summary.oldest_undelivered_ns =
        names.names > 0 ? std::min(names.oldest_ns, step->changed_ns) : step->changed_ns;
  if (parts_.sender.is_refused()) count_as_blocked(summary, count_of(summary, FileState::queued));
  for (const auto& [id, file] : parts_.open_files.all()) {
    const Node node = tx.nodes.get(id);
    if (file->size_bytes && node.state && rights_.owns(node.attributes))
      count_of(summary, *node.state).bytes += *file->size_bytes - node.size_bytes;
  }
  for (const Node& node : tx.nodes.troubled(uid, kMostReported)) add_report(tx, node.id, summary.troubled);
  parts_.reporter.add_waiting(tx, rights_, PathRange::below(""), summary.waiting);
  for (const Id id : parts_.in_flight.in(Lane::large)) {
    if (const Step step = tx.steps.get(id); step.kind == OperationKind::file)
      add_report(tx, step.node, summary.sending);
  }
  return summary;
}

void Summarizer::add_report(Transaction& tx, Id node, std::vector<FileReport>& reports) {
  const std::optional<Name> name = tx.names.oldest_of(node);
  std::optional<FileReport> file = name ? parts_.reporter.report(tx, rights_, *name) : std::nullopt;
  if (file && rights_.owns(file->attributes)) reports.push_back(std::move(*file));
}

void Summarizer::add_blocked_barrier(Transaction& tx, const Step& barrier, Blockers& blockers,
                                     Summary& summary) {
  if (summary.troubled.size() >= kMostReported || barrier.is_blocked() || !rights_.owns(barrier)) return;
  if (const std::optional<Step> blocker = blockers.of(tx, barrier))
    summary.troubled.push_back(
        parts_.reporter.report(tx, barrier, Reporter::blocked_cause(tx, rights_, *blocker, false)));
}

/// Adds the blocked steps that have no file, such as removals, and the files that wait behind any blocked
/// step.
Result<> Summarizer::count_blocked(Summary& summary) {
  struct Line {
    Id behind = 0;
    Id read_up_to = 0;
  };
  std::vector<Line> lines;
  std::unordered_set<Id> counted;
  FileCount stuck;
  const auto follow_lines = [&](Transaction& tx) {
    Blockers blockers;
    for (size_t read = 0; read < Ledger::kRowsPerSlice && !lines.empty(); ++read) {
      const std::vector<Step> next = tx.steps.waiting_for(lines.back().behind, lines.back().read_up_to, 1);
      if (next.empty()) {
        lines.pop_back();
        continue;
      }
      lines.back().read_up_to = next[0].id;
      lines.push_back({next[0].id});
      if (next[0].is_barrier() && !next[0].is_waiting_removal() && !is_detour(next[0]))
        add_blocked_barrier(tx, next[0], blockers, summary);
      const std::optional<Node> node = tx.nodes.find(next[0].node);
      if (!node || node->state != FileState::queued || !rights_.owns(node->attributes)) continue;
      if (counted.insert(node->id).second) stuck += {1, node->size_bytes};
    }
    return !lines.empty();
  };
  TRY(each_blocked_step(parts_.ledger, "", [&](Transaction& tx, const Step& step) {
    if (!tx.steps.waiting_for(step.id, 0, 1).empty()) lines.push_back({step.id});
    if (!rights_.owns(step) || (step.node != 0 && tx.names.has(step.name))) return;
    ++count_of(summary, FileState::blocked).files;
    if (summary.troubled.size() < kMostReported)
      summary.troubled.push_back(parts_.reporter.report(tx, step, step.error.message));
  }));
  if (!lines.empty()) TRY(parts_.ledger.in_slices(follow_lines));
  count_as_blocked(summary, stuck);
  return {};
}

std::vector<std::string> Summarizer::problems(Transaction& tx) {
  std::vector<std::string> problems;
  const std::string spool = printable(parts_.options.directory);
  if (std::string problem = parts_.ledger.problem(); !problem.empty()) problems.push_back(std::move(problem));
  if (parts_.account.free_bytes() < std::min(kMiB, parts_.account.used_bytes() / 16 + 1)) {
    problems.emplace_back(
        "the spool is full, so writes wait for delivery or fail. Restore delivery, discard held files, or "
        "give it more room (spool_limit, or its disk).");
  }
  if (std::string problem = parts_.inquiries.problem(); !problem.empty())
    problems.push_back(std::move(problem));
  if (parts_.blobs.is_out_of_inodes()) {
    problems.push_back(
        fmt::format("the disk of the spool {} is out of inodes, so writes fail. Restore delivery, "
                    "or remove files there.",
                    spool));
  }
  if (const uint64_t rescued = tx.meta().rescued_files; rescued > 0) {
    problems.push_back(
        fmt::format("the ledger has lost the names of some files, and {}/{} has their data ({} in all). Copy "
                    "what you need into the mount, remove the rest, and run `penstock acknowledge`.",
                    spool, Blobs::kLostAndFound, rescued));
  }
  for (const auto& [uid, cause] : parts_.in_flight.postponement_causes()) {
    if (rights_.owns(Attributes{.uid = uid}))
      problems.push_back("some changes are delayed, and are being tried again: " + cause);
  }
  return problems;
}

}  // namespace penstock::spool
