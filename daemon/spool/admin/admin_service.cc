#include "spool/admin/admin_service.h"

#include "base/path.h"
#include "base/text.h"
#include "spool/admin/file_commands.h"
#include "spool/admin/jobs.h"
#include "spool/admin/strict_wait.h"
#include "spool/admin/summary.h"
#include "spool/admin/wait.h"
#include "spool/names/kernel_names.h"

namespace penstock::spool {
namespace {

constexpr size_t kPage = 128;
/// How long a discard waits for the answer to a retry that is under way.
constexpr Duration kRetryPatience = std::chrono::seconds(5);

/// A path at which only a removal was blocked has no name in the mount, and that is no error.
Result<uint64_t> with_nameless(uint64_t nameless, const Result<uint64_t>& named) {
  if (named) return *named + nameless;
  return nameless > 0 && (named.error().code == ENOENT || named.error().code == EINVAL) ? nameless : named;
}

}  // namespace

Result<Summary> AdminService::summary(const Caller& caller) {
  Reporter reporter(core_, caller);
  return core_.transact([&]() -> Result<Summary> { return summarize(core_, reporter); });
}

Result<> AdminService::walk(Reporter& reporter, const std::string& path, const NameVisitor& visit) {
  Node node;
  const Name top = TRY(core_.transact([&]() -> Result<Name> {
    Name name = TRY(reporter.resolve(path));
    node = core_.rows.get<Node>(name.node);
    return name;
  }));
  if (node.is_directory() && !TRY(walk_below(reporter, node.id, path, visit))) return {};
  if (top.id != 0 && reporter.owns(node.attributes)) TRY(visit(top, path, node.is_directory()));
  return {};
}

Result<bool> AdminService::walk_below(Reporter& reporter, Id directory, const std::string& path,
                                      const NameVisitor& visit) {
  for (std::string after;;) {
    std::vector<std::pair<Name, Attributes>> page;
    TRY(core_.transact([&] {
      for (Name& name : core_.rows.children_by_text(directory, after, kPage)) {
        const Attributes attributes = core_.rows.get<Node>(name.node).attributes;
        page.emplace_back(std::move(name), attributes);
      }
    }));
    for (const auto& [name, attributes] : page) {
      const std::string below = join_path(path, name.text);
      const bool is_directory = S_ISDIR(attributes.mode);
      if (is_directory && !TRY(walk_below(reporter, name.node, below, visit))) return false;
      if (reporter.owns(attributes) && !TRY(visit(name, below, is_directory))) return false;
    }
    if (page.size() < kPage) return true;
    after = page.back().first.text;
  }
}

Result<> AdminService::list(const Caller& caller, const std::string& path, std::optional<FileState> state,
                            const std::function<bool(const FileReport&)>& visit) {
  Reporter reporter(core_, caller);
  return walk(reporter, path,
              [&](const Name& name, const std::string& at, bool /*is_directory*/) -> Result<bool> {
                std::optional<FileReport> file;
                TRY(core_.transact([&] { file = reporter.report(name, at); }));
                return !file || (state && file->state != state) || visit(*file);
              });
}

Result<std::unique_ptr<Wait>> AdminService::wait(const Caller& caller,
                                                 const std::vector<std::string>& paths) {
  return std::unique_ptr<Wait>(TRY(Delivery::of_paths(core_, caller, paths, withdrawals_)));
}

Result<std::unique_ptr<Wait>> AdminService::wait_strictly(const Caller& caller,
                                                          const std::vector<std::string>& paths) {
  return begin_strict_wait(core_, caller, paths, withdrawals_);
}

Result<uint64_t> AdminService::judge(Reporter& reporter, const std::string& path, std::string_view applies_to,
                                     const Verdict& verdict) {
  uint64_t count = 0;
  TRY(walk(reporter, path, [&](const Name& name, const std::string& at, bool is_directory) -> Result<bool> {
    const bool applied = TRY(verdict(name));
    if (applied) drop_stale_names(core_);
    if (!applied && at == path && !is_directory) {
      return fail(EINVAL, "{} is not {}. {}", printable(path), applies_to,
                  name.due == kWithheld ? "It matches a `hold` pattern: rename it to have it sent."
                                        : "`penstock ls` shows its state.");
    }
    if (applied && (!is_directory || count == 0)) ++count;
    return true;
  }));
  core_.alarm.ring_within({});
  TRY(core_.ledger->sync());
  return count;
}

Result<uint64_t> AdminService::publish(const Caller& caller, const std::string& path) {
  Reporter reporter(core_, caller);
  const uint64_t nameless =
      TRY(judge_nameless(reporter, path, [&](const Step& step) { return overrule(core_, step); }));
  return with_nameless(
      nameless, judge(reporter, path, "held for a doubt about its content, or blocked to spare another file",
                      [&](const Name& name) { return publish_file(core_, name.id); }));
}

Result<uint64_t> AdminService::discard(const Caller& caller, const std::string& path) {
  Reporter reporter(core_, caller);
  const uint64_t nameless = TRY(judge_nameless(reporter, path, [&](const Step& step) {
    discard_step(core_, step);
    note_discard(step.path, step.attributes);
    return true;
  }));
  DirectoryCheck directories(core_);
  const auto verdict = [&](const Name& listed) -> Result<bool> {
    TRY(directories.before_discard(listed));
    const auto attempt = [&]() -> Result<bool> {
      const std::optional<Name> name = core_.rows.find<Name>(listed.id);
      if (!name) return false;
      std::string at = core_.tree.path_of(*name);
      const Attributes attributes = core_.rows.get<Node>(name->node).attributes;
      const bool discarded = TRY(discard_file(core_, reporter, *name));
      if (discarded) note_discard(std::move(at), attributes);
      return discarded;
    };
    const Instant deadline = steady_time() + kRetryPatience;
    std::unique_lock lock(core_.mutex);
    Result<bool> done = core_.transact_locked(attempt);
    while (!done && done.error().code == EAGAIN &&
           core_.progressed.wait_until(lock, deadline) == std::cv_status::no_timeout) {
      done = core_.transact_locked(attempt);
    }
    return done;
  };
  return with_nameless(nameless, judge(reporter, path, "held, lost or blocked", verdict));
}

void AdminService::note_discard(std::string path, const Attributes& attributes) {
  core_.ledger->after_commit([this, path = std::move(path), attributes] {
    withdrawals_.add({core_.ledger->next_id(), path, attributes});
  });
}

/// For the blocked steps whose name has left the mount, such as removals.
Result<uint64_t> AdminService::judge_nameless(Reporter& reporter, const std::string& path,
                                              const std::function<bool(const Step&)>& verdict) {
  const uint64_t count = TRY(core_.transact([&]() -> Result<uint64_t> {
    std::vector<Step> steps;
    core_.rows.each_blocked_step([&](const Step& step) {
      if (!step.out && is_within(step.path, path) && reporter.owns(step) &&
          !core_.rows.find<Name>(step.name)) {
        steps.push_back(step);
      }
      return true;
    });
    return std::ranges::count_if(steps, verdict);
  }));
  core_.alarm.ring_within({});
  TRY(core_.ledger->sync());
  return count;
}

Result<uint64_t> AdminService::forget(const Caller& caller, const std::string& path) {
  Reporter reporter(core_, caller);
  DirectoryCheck directories(core_);
  return judge(reporter, path, "delivered and closed", [&](const Name& listed) -> Result<bool> {
    TRY(directories.before_forget(listed));
    return core_.transact([&]() -> Result<bool> {
      const std::optional<Name> name = core_.rows.find<Name>(listed.id);
      const bool forgotten = name && TRY(forget_file(core_, *name));
      if (forgotten) withdrawals_.latest_at = core_.ledger->next_id();
      return forgotten;
    });
  });
}

Result<uint64_t> AdminService::retry(const Caller& caller, const std::string& path) {
  Reporter reporter(core_, caller);
  return core_.transact([&]() -> Result<uint64_t> {
    const Result<Name> name = reporter.resolve(path);
    std::map<Id, Step> steps;
    core_.rows.each_blocked_step([&](const Step& step) {
      if (is_within(step.path, path) && reporter.owns(step)) steps.emplace(step.id, step);
      return true;
    });
    if (!name && steps.empty()) return fail(name.error());
    if (const auto blocker = name ? reporter.blocker_of(name->node) : std::nullopt)
      steps.emplace(blocker->id, *blocker);
    for (const auto& [id, step] : steps) core_.queue.hasten(step);
    ++core_.traffic.retries;
    core_.traffic.has_news = true;
    core_.alarm.ring_within({});
    return steps.size();
  });
}

Result<> AdminService::change_meta(const Caller& caller, const std::function<void(Meta&)>& change) {
  if (!Reporter(core_, caller).is_privileged()) {
    return fail(EPERM,
                "this concerns every user of the mount, so only root or the daemon's own user may do it.");
  }
  TRY(core_.transact([&] {
    auto meta = core_.rows.get<Meta>(1);
    change(meta);
    core_.rows.update(meta);
    core_.ledger->after_commit([this, paused = meta.paused] {
      core_.traffic.paused = paused;
      core_.traffic.has_news = true;
      core_.alarm.ring_within({});
    });
  }));
  return core_.ledger->sync();
}

Result<> AdminService::set_paused(const Caller& caller, bool paused) {
  return change_meta(caller, [&](Meta& meta) { meta.paused = paused; });
}

Result<> AdminService::acknowledge_power_cut(const Caller& caller) {
  return change_meta(caller, [](Meta& meta) {
    meta.missing_since_ns = 0;
    meta.rescued_files = 0;
  });
}

std::unique_ptr<Jobs> AdminService::jobs(const Caller& caller) { return make_jobs(core_, caller); }

void AdminService::probe_lock() { const std::lock_guard lock(core_.mutex); }

void AdminService::probe_round() {
  std::unique_lock lock(core_.mutex);
  const uint64_t ended = core_.rounds_ended;
  core_.alarm.ring_within({});
  core_.progressed.wait(lock, [&] { return core_.rounds_ended > ended; });
}

}  // namespace penstock::spool
