#include "spool/admin/jobs.h"

#include <unistd.h>

#include <utility>

#include "base/path.h"
#include "base/text.h"
#include "spool/admin/put_source.h"
#include "spool/queue/queue.h"
#include "spool/store/versions.h"

namespace penstock::spool {

ClientJobs::~ClientJobs() {
  // If the ledger fails here, the next start drops them.
  std::ignore = parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) {
    for (const Job& job : jobs_) parts_.calls.abandon(tx, job.call->step);
  });
}

void ClientJobs::start(Transaction& tx, const Step& step, Job job) {
  parts_.calls.start(tx, step, job.call);
  tx.after_commit([this, job = std::move(job)]() mutable {
    if (jobs_.empty()) retry_ = parts_.sender.ask_to_retry();
    jobs_.push_back(std::move(job));
  });
}

std::vector<Result<>> ClientJobs::put(std::vector<Put> files) {
  std::vector<Result<struct stat>> statuses;
  std::vector<Content> contents;
  for (Put& file : files) {
    const Result<struct stat>& status = statuses.emplace_back(examine_source(file.source.get()));
    contents.push_back(status ? content_of(std::move(file.source), *status) : Content());
  }
  std::vector<Result<>> started;
  const Result<> recorded = parts_.ledger.change([&](Transaction& tx) REQUIRES(spool_lock) {
    started.clear();
    for (size_t i = 0; i < files.size(); ++i)
      started.push_back(statuses[i] ? start_put(tx, files[i], *statuses[i], contents[i])
                                    : fail(statuses[i].error()));
  });
  if (!recorded) started.assign(files.size(), recorded);
  return started;
}

Result<> ClientJobs::start_put(Transaction& tx, const Put& file, const struct stat& status,
                               const Content& content) {
  const Name name = TRY(place_for_put(tx, file.path, status.st_mode));
  Node node = tx.nodes.get(name.node);
  node.draft = tx.next_id();
  node.size_bytes = status.st_size;
  Tree::save(tx, node);
  Versions::add(tx, {.id = node.draft,
                     .node = node.id,
                     .status = VersionStatus::external,
                     .blob_bytes = round_up(node.size_bytes, kPageBytes),
                     .size_bytes = node.size_bytes,
                     .mtime_ns = to_ns(status.st_mtim)});
  Step step = parts_.planner.step_for(tx, OperationKind::file, name, node);
  step.attributes.mode = S_IFREG | (status.st_mode & ACCESSPERMS);
  step.attributes.atime_ns = to_ns(status.st_atim);
  step.attributes.mtime_ns = to_ns(status.st_mtim);
  step.user = rights_.user();
  step.version = node.draft;
  step.size_bytes = node.size_bytes;
  step.lane = Queue::lane_for(node.size_bytes);
  Job job{.ticket = file.ticket,
          .is_put = true,
          .file = {.path = file.path, .attributes = step.attributes, .size_bytes = node.size_bytes}};
  job.call->content = content;
  start(tx, step, std::move(job));
  return {};
}

/// The name that a put goes to, new or not, with the directories above it enqueued. If it fails it has
/// changed nothing, so the rest of the batch can go on.
Result<Name> ClientJobs::place_for_put(Transaction& tx, const std::string& path, uint32_t mode) {
  const auto refusal = [&](int code, std::string_view why) {
    return fail(code, "cannot put {}: {}", printable(path), why);
  };
  const Node parent = TRY(Tree::directory(tx, TRY(rights_.resolve(tx, parent_of(path))).node));
  if (TRY(parts_.tree.check_name(tx, parent.id, name_of(path))).is_withheld)
    return refusal(EPERM, "the path matches a `hold` pattern of the mount. Use another.");
  const std::optional<Name> name = tx.names.child(parent.id, name_of(path));
  if (!rights_.may(parent.attributes, name ? X_OK : W_OK | X_OK))
    return refusal(EACCES, "you may not write in its directory.");
  if (!name) {
    parts_.planner.enqueue_directory(tx, parent.id);
    Node node = new_node(tx, rights_.user(), S_IFREG | (mode & ACCESSPERMS));
    return Tree::add(tx, parent.id, name_of(path), node);
  }
  const Node node = tx.nodes.get(name->node);
  if (!rights_.owns(node.attributes)) return refusal(EACCES, "it belongs to another user.");
  if (!node.is_regular())
    return refusal(EEXIST, "something other than a regular file is there. Remove that first.");
  if (node.links > 1) return refusal(EPERM, "it has several hard links. Remove it first.");
  if (node.draft != 0 || parts_.open_files.find(node.id) != nullptr)
    return refusal(EBUSY, "it is open, held or being put. Wait for that to end, or `penstock discard` it.");
  parts_.planner.enqueue_directory(tx, parent.id);
  parts_.planner.enqueue(tx, name->id);
  return tx.names.get(name->id);
}

Result<> ClientJobs::verify(uint64_t ticket, const std::string& path) {
  return parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<> {
    const Name name = TRY(rights_.resolve(tx, path));
    const std::optional<FileReport> file = parts_.reporter.report(tx, rights_, name);
    if (!file || file->state != FileState::delivered || !file->digest) {
      return fail(EINVAL,
                  "{} is not a delivered regular file, so it has no receipt. Run `penstock wait` first.",
                  printable(path));
    }
    Step step = parts_.planner.step_for(tx, OperationKind::verify, name, tx.nodes.get(name.node));
    step.lane = Queue::lane_for(file->size_bytes);
    start(tx, step, {.ticket = ticket, .file = *file});
    return {};
  });
}

Result<> ClientJobs::check(Transaction& tx, uint64_t ticket, Id name_id) {
  parts_.planner.enqueue(tx, name_id);
  const Name name = tx.names.get(name_id);
  const Node node = tx.nodes.get(name.node);
  if (name.state.owes_content() || (node.is_regular() && node.sealed == 0))
    return fail(EAGAIN,
                "it has no closed version to deliver under this name. `penstock ls` shows its state.");
  Step step = parts_.planner.step_for(tx, OperationKind::check, name, node);
  step.target = node.target;
  start(tx, step, {.ticket = ticket});
  return {};
}

std::vector<JobResult> ClientJobs::collect(Duration longest) {
  const Instant deadline = steady_time() + longest;
  std::vector<JobResult> results;
  const SpoolLock lock(parts_.ledger.mutex());
  do {
    take_ended(results);
    // If the ledger fails here, the jobs go on.
    if (results.empty())
      std::ignore = parts_.ledger.transact_locked([&](Transaction& tx)
                                                      REQUIRES(spool_lock) { fail_stuck(tx, results); });
  } while (results.empty() && !jobs_.empty() && parts_.ledger.mutex().await_progress(deadline));
  return results;
}

void ClientJobs::take_ended(std::vector<JobResult>& results) {
  for (auto job = jobs_.begin(); job != jobs_.end();) {
    if (!job->call->outcome) {
      ++job;
      continue;
    }
    results.push_back({job->ticket, result_of(*job, *job->call->outcome)});
    job = jobs_.erase(job);
  }
}

Result<FileReport> ClientJobs::result_of(Job& job, const Outcome& outcome) const {
  if (outcome.kind != Outcome::Kind::done) return fail(outcome.error);
  FileReport file = std::move(job.file);
  if (!job.is_put) return file;
  if (!outcome.checksum) return fail(EIO, "the sender reported no digest");
  file.state = FileState::delivered;
  file.digest = outcome.checksum->digest();
  file.skipped_holes = outcome.skipped_holes;
  file.delivered_ns = parts_.ledger.runtime().wall_ns();
  return file;
}

/// Ends the jobs that wait for something that the destination refuses.
void ClientJobs::fail_stuck(Transaction& tx, std::vector<JobResult>& results) {
  if (!parts_.sender.is_refused_since(retry_) && !tx.steps.any_blocked()) return;
  Blockers blockers;
  for (auto job = jobs_.begin(); job != jobs_.end(); ++job) {
    const std::optional<Step> step = tx.steps.find(job->call->step);
    const auto hold_up =
        step && !step->in_flight ? parts_.hold_ups.of(tx, blockers, *step, {step->id, retry_}) : std::nullopt;
    if (!hold_up || hold_up->awaits_retry) continue;
    const Error error = hold_up->blocker ? Error{hold_up->error.code,
                                                 Reporter::blocked_cause(rights_, *hold_up->blocker, false)}
                                         : Error{EACCES, hold_up->error.message};
    parts_.calls.abandon(tx, step->id);
    tx.after_commit([this, &results, job, error] {
      results.push_back({job->ticket, fail(error)});
      jobs_.erase(job);
    });
  }
}

uint64_t ClientJobs::done_bytes() {
  uint64_t bytes = 0;
  for (const Job& job : jobs_) bytes += job.call->progress->done_bytes;
  return bytes;
}

}  // namespace penstock::spool
