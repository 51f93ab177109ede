#include "spool/admin/jobs.h"

#include <unistd.h>

#include <list>

#include "base/path.h"
#include "base/text.h"
#include "spool/admin/put_source.h"
#include "spool/admin/reporter.h"
#include "spool/dispatch/outcomes.h"
#include "spool/mount/node_stat.h"

namespace penstock::spool {
namespace {

class ClientJobs final : public Checks {
 public:
  ClientJobs(Core& core, const Caller& caller) : core_(core), reporter_(core, caller) {}

  ~ClientJobs() override {
    // If the ledger fails here, the next start drops them.
    std::ignore = core_.transact([&] {
      for (const Job& job : jobs_) abandon_errand(core_, job.errand->step);
    });
  }

  Result<> put(uint64_t ticket, const std::string& path, Fd source) override {
    const struct stat status = TRY(examine_source(source.get()));
    Job job{.ticket = ticket};
    job.errand->content = content_of(std::move(source), status);
    TRY(core_.change([&]() -> Result<> {
      Name name = TRY(place_for_put(path, status.st_mode));
      auto node = core_.rows.get<Node>(name.node);
      node.draft = core_.ledger->next_id();
      node.size_bytes = status.st_size;
      core_.rows.update(node);
      core_.rows.insert(Version{.id = node.draft,
                                .node = node.id,
                                .status = VersionStatus::external,
                                .blob_bytes = round_up(node.size_bytes, kPageBytes),
                                .size_bytes = node.size_bytes,
                                .mtime_ns = to_ns(status.st_mtim)});
      Step step = core_.planner.step_for(OperationKind::file, name, node);
      step.attributes.mode = S_IFREG | (status.st_mode & ACCESSPERMS);
      step.attributes.atime_ns = to_ns(status.st_atim);
      step.attributes.mtime_ns = to_ns(status.st_mtim);
      step.user = reporter_.caller().user;
      step.version = node.draft;
      step.lane = Queue::lane_for(node.size_bytes);
      start_errand(core_, step, job.errand);
      core_.planner.refresh(node.id);
      job.file = {.path = path, .attributes = step.attributes, .size_bytes = node.size_bytes};
      return {};
    }));
    add(std::move(job));
    return {};
  }

  Result<> verify(uint64_t ticket, const std::string& path) override {
    Job job{.ticket = ticket, .is_put = false};
    TRY(core_.transact([&]() -> Result<> {
      const Name name = TRY(reporter_.resolve(path));
      const std::optional<FileReport> file = reporter_.report(name, path);
      if (!file || file->state != FileState::delivered || !file->digest) {
        return fail(EINVAL,
                    "{} is not a delivered regular file, so it has no receipt. Run `penstock wait` first.",
                    printable(path));
      }
      job.file = *file;
      Step step = core_.planner.step_for(OperationKind::verify, name, core_.rows.get<Node>(name.node));
      step.lane = Queue::lane_for(file->size_bytes);
      start_errand(core_, step, job.errand);
      return {};
    }));
    add(std::move(job));
    return {};
  }

  Result<> check(uint64_t ticket, Name name) override {
    if (name.due != kNotDue) {
      core_.planner.announce(name.id);
      core_.planner.refresh(name.node);
      name = core_.rows.get<Name>(name.id);
    }
    const auto node = core_.rows.get<Node>(name.node);
    if (!name.announced || name.needs_content || (node.is_regular() && node.sealed == 0))
      return fail(EAGAIN,
                  "it has no closed version to deliver under this name. `penstock ls` shows its state.");
    Step step = core_.planner.step_for(OperationKind::check, name, node);
    step.target = node.target;
    const Job job{.ticket = ticket, .is_put = false};
    start_errand(core_, step, job.errand);
    core_.ledger->after_commit([this, job] { add(job); });
    return {};
  }

  std::vector<JobResult> collect(Duration longest) override {
    const Instant deadline = steady_time() + longest;
    std::vector<JobResult> results;
    std::unique_lock lock(core_.mutex);
    do {
      std::erase_if(jobs_, [&](const Job& job) {
        if (job.errand->outcome) results.push_back({job.ticket, result_of(job)});
        return job.errand->outcome.has_value();
      });
      if (results.empty()) fail_stuck(results);
    } while (results.empty() && !jobs_.empty() &&
             core_.progressed.wait_until(lock, deadline) == std::cv_status::no_timeout);
    return results;
  }

  uint64_t done_bytes() override {
    uint64_t bytes = 0;
    for (const Job& job : jobs_) bytes += job.errand->progress->done_bytes;
    return bytes;
  }

 private:
  struct Job {
    uint64_t ticket = 0;
    bool is_put = true;
    std::shared_ptr<RemoteCall> errand = std::make_shared<RemoteCall>();
    FileReport file;
  };

  void add(Job job) {
    if (jobs_.empty()) {
      retry_ = ++core_.traffic.retries;
      core_.notify_sender();
    }
    jobs_.push_back(std::move(job));
  }

  /// The name that a put goes to, new or not, with the directories above it queued.
  Result<Name> place_for_put(const std::string& path, uint32_t mode) {
    const auto refusal = [&](int code, std::string_view why) {
      return fail(code, "cannot put {}: {}", printable(path), why);
    };
    const Node parent = TRY(core_.tree.directory(TRY(reporter_.resolve(std::string(parent_of(path)))).node));
    TRY(core_.tree.check_name(parent.id, name_of(path)));
    if (core_.tree.is_withheld(path))
      return refusal(EPERM, "the path matches a `hold` pattern of the mount. Use another.");
    const std::optional<Name> name = core_.rows.child(parent.id, name_of(path));
    if (!reporter_.may(parent.attributes, name ? X_OK : W_OK | X_OK))
      return refusal(EACCES, "you may not write in its directory.");
    core_.planner.announce_directory(parent.id);
    if (!name) {
      Node node = new_node(reporter_.caller().user, S_IFREG | (mode & ACCESSPERMS));
      return core_.tree.add(parent.id, name_of(path), node);
    }
    const auto node = core_.rows.get<Node>(name->node);
    if (!reporter_.owns(node.attributes)) return refusal(EACCES, "it belongs to another user.");
    if (!node.is_regular())
      return refusal(EEXIST, "something other than a regular file is there. Remove that first.");
    if (node.links > 1) return refusal(EPERM, "it has several hard links. Remove it first.");
    if (node.draft != 0 || core_.find_open(node.id) != nullptr) {
      return refusal(EBUSY, "it is open, held or being put. Wait for that to end, or `penstock discard` it.");
    }
    core_.planner.announce(name->id);
    return core_.rows.get<Name>(name->id);
  }

  static Result<FileReport> result_of(const Job& job) {
    const Outcome& outcome = *job.errand->outcome;
    if (outcome.kind != Outcome::Kind::done) return fail(outcome.error);
    FileReport file = job.file;
    if (!job.is_put) return file;
    if (!outcome.checksum) return fail(EIO, "the sender reported no digest");
    file.state = FileState::delivered;
    file.digest = outcome.checksum->digest();
    file.skipped_holes = outcome.skipped_holes;
    file.delivered_ns = wall_time_ns();
    return file;
  }

  /// Ends the jobs that wait for something that the destination refuses.
  void fail_stuck(std::vector<JobResult>& results) {
    std::map<Id, Error> stuck;
    const auto find = [&] {
      bool any_blocked = core_.traffic.refused_since(retry_);
      core_.rows.each_blocked_step([&](const Step& /*step*/) { return !(any_blocked = true); });
      if (!any_blocked) return;
      for (const Job& job : jobs_) {
        const std::optional<Step> step = core_.rows.find<Step>(job.errand->step);
        if (!step || step->out) continue;
        if (core_.traffic.refused_since(retry_)) {
          stuck[step->id] = {EACCES, core_.traffic.peer_cause};
        } else if (const std::optional<Step> blocker = lasting_blocker(core_, *step)) {
          stuck[step->id] = {blocker->error.code, reporter_.report(*step, *blocker).cause};
        }
        if (stuck.contains(step->id)) abandon_errand(core_, step->id);
      }
    };
    const Result<> looked = core_.transact_locked(find);
    std::erase_if(jobs_, [&](const Job& job) {
      const auto found = stuck.find(job.errand->step);
      if (!looked || found == stuck.end()) return false;
      results.push_back({job.ticket, fail(found->second)});
      return true;
    });
  }

  Core& core_;
  Reporter reporter_;
  std::list<Job> jobs_;
  uint64_t retry_ = 0;
};

}  // namespace

std::unique_ptr<Jobs> make_jobs(Core& core, const Caller& caller) { return make_checks(core, caller); }

std::unique_ptr<Checks> make_checks(Core& core, const Caller& caller) {
  return std::make_unique<ClientJobs>(core, caller);
}

}  // namespace penstock::spool
