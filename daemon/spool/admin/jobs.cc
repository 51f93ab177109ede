#include "spool/admin/jobs.h"

#include <unistd.h>

#include <utility>

#include "base/path.h"
#include "base/text.h"
#include "spool/names/hidden_names.h"
#include "spool/queue/queue.h"
#include "spool/source/put_source.h"
#include "spool/store/versions.h"

namespace penstock::spool {
namespace {

Failure displaced() {
  return fail(ESTALE,
              "what was delivered has been replaced there. Run `penstock forget` on it, and copy it again.");
}

}  // namespace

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
  std::vector<Result<Source>> sources;
  for (Put& file : files) {
    const Result<struct stat> status = examine_source(file.source.get());
    if (status) {
      sources.emplace_back(Source{file.ticket, std::move(file.path), *status,
                                  content_of(std::move(file.source), *status), file.terms});
    } else {
      sources.emplace_back(fail(status.error()));
    }
  }
  std::vector<Result<>> started;
  const Result<> recorded = parts_.ledger.change([&](Transaction& tx) REQUIRES(spool_lock) {
    started.clear();
    for (const Result<Source>& source : sources) {
      started.push_back(source ? start_put(tx, *source) : fail(source.error()));
      if (!must_wait(started.back())) continue;
      started.back() = {};
      tx.after_commit([this, &source, since = tx.next_id()] {
        if (jobs_.empty() && deferred_.empty()) retry_ = parts_.sender.ask_to_retry();
        deferred_.emplace_back(*source).since = since;
      });
    }
  });
  if (!recorded) started.assign(files.size(), recorded);
  return started;
}

std::vector<Step> ClientJobs::reveals_above(Transaction& tx, const std::string& path) {
  std::vector<Step> reveals;
  if (const Result<Name> parent = rights_.resolve(tx, parent_of(path))) {
    for (const Id name : hidden_names_in(parts_.tree.place_of_directory(tx, parent->node).path)) {
      if (std::optional<Step> reveal = tx.steps.reveal_of(name)) reveals.push_back(std::move(*reveal));
    }
  }
  return reveals;
}

void ClientJobs::resume_deferred(Transaction& tx, std::vector<JobResult>& results) {
  Blockers blockers;
  for (auto source = deferred_.begin(); source != deferred_.end(); ++source) {
    Result<> started = start_put(tx, *source);
    for (const Step& reveal : must_wait(started) ? reveals_above(tx, source->path) : std::vector<Step>()) {
      if (std::optional<Error> obstacle = obstacle_to(tx, blockers, reveal, source->since, false))
        started = fail(std::move(*obstacle));
    }
    if (must_wait(started)) continue;
    tx.after_commit([this, &results, source, started] {
      if (!started) results.push_back({source->ticket, fail(started.error())});
      deferred_.erase(source);
    });
  }
}

/// kNotYet while a directory above it is hidden.
Result<> ClientJobs::start_put(Transaction& tx, const Source& source) {
  const struct stat& status = source.status;
  if (parts_.options.shows_destination) TRY(parts_.overlay.prepare_path(tx, source.path));
  const Name name = TRY(place_for_put(tx, source.path, status.st_mode));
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
  // What the destination has under the name may be another user's.
  const Attributes directory = tx.nodes.get(name.parent).attributes;
  if (parts_.options.shows_destination && node.sealed == 0 && (directory.mode & S_ISVTX) != 0 &&
      !rights_.owns(directory))
    step.reach_bytes = 0;
  Job job{.ticket = source.ticket,
          .is_put = true,
          .file = {.path = source.path, .attributes = step.attributes, .size_bytes = node.size_bytes}};
  job.call->content = source.content;
  job.call->terms = source.terms;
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
  const Place place = TRY(parts_.tree.check_name(tx, parent.id, name_of(path)));
  if (place.is_withheld)
    return refusal(EPERM, "the path matches a `hold` pattern of the mount. Use another.");
  const std::optional<Name> name = tx.names.child(parent.id, name_of(path));
  if (!rights_.may(parent.attributes, name ? X_OK : W_OK | X_OK))
    return refusal(EACCES, "you may not write in its directory.");
  if (!hidden_names_in(place.path).empty()) {
    parts_.planner.enqueue_directory(tx, parent.id);
    return fail(kNotYet, "its directory is hidden");
  }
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

Result<> ClientJobs::verify(uint64_t ticket, const std::string& path, SumKinds kinds) {
  return parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<> {
    const Name name = TRY(rights_.resolve(tx, path));
    if (tx.nodes.get(name.node).stands_for_loss()) return displaced();
    const std::optional<FileReport> file = parts_.reporter.report(tx, rights_, name);
    if (!file || file->state != FileState::delivered || !file->digest) {
      return fail(EINVAL,
                  "{} is not a delivered regular file, so it has no receipt. Run `penstock wait` first.",
                  printable(path));
    }
    Step step = parts_.planner.step_for(tx, OperationKind::verify, name, tx.nodes.get(name.node));
    step.lane = Queue::lane_for(file->size_bytes);
    Job job{.ticket = ticket, .file = *file};
    job.call->wanted_sums = kinds;
    start(tx, step, std::move(job));
    return {};
  });
}

Result<> ClientJobs::check(Transaction& tx, uint64_t ticket, Id name_id) {
  parts_.planner.enqueue(tx, name_id);
  const Name name = tx.names.get(name_id);
  const Node node = tx.nodes.get(name.node);
  if (node.stands_for_loss()) return displaced();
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
      std::ignore = parts_.ledger.transact_locked([&](Transaction& tx) REQUIRES(spool_lock) {
        fail_stuck(tx, results);
        resume_deferred(tx, results);
      });
  } while (results.empty() && !(jobs_.empty() && deferred_.empty()) &&
           parts_.ledger.mutex().await_progress(deadline));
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
  if (job.is_put) return receipt_of_put(std::move(file), outcome, parts_.ledger.runtime().wall_ns());
  if (file.sums.merge(outcome.sums)) return file;
  return fail(ESTALE, "its checksum there differs from that of its receipt. Write it again, or forget it.");
}

std::optional<Error> ClientJobs::obstacle_to(Transaction& tx, Blockers& blockers, const Step& step, Id since,
                                             bool is_own) const {
  const std::optional<HoldUp> hold_up = parts_.hold_ups.of(tx, blockers, step, {since, retry_});
  if (!hold_up || hold_up->awaits_retry) return std::nullopt;
  const std::optional<Step>& blocker = hold_up->blocker;
  if (!blocker) return Error{EACCES, hold_up->error.message};
  return Error{hold_up->error.code,
               Reporter::blocked_cause(tx, rights_, *blocker, is_own && blocker->id == step.id)};
}

/// Ends the jobs that wait for something that the destination refuses.
void ClientJobs::fail_stuck(Transaction& tx, std::vector<JobResult>& results) {
  if (!parts_.sender.is_refused_since(retry_) && !tx.steps.any_blocked()) return;
  Blockers blockers;
  for (auto job = jobs_.begin(); job != jobs_.end(); ++job) {
    const std::optional<Step> step = tx.steps.find(job->call->step);
    const std::optional<Error> error =
        step && !step->in_flight ? obstacle_to(tx, blockers, *step, step->id, true) : std::nullopt;
    if (!error) continue;
    parts_.calls.abandon(tx, step->id);
    tx.after_commit([this, &results, job, error] {
      results.push_back({job->ticket, fail(*error)});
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
