#include "spool/admin/admin_service.h"

#include <algorithm>

#include "base/text.h"
#include "spool/admin/blocked_steps.h"
#include "spool/admin/directory_check.h"
#include "spool/admin/owned_names.h"
#include "spool/admin/strict_wait.h"
#include "spool/queue/queue.h"

namespace penstock::spool {
namespace {

/// A path at which only a removal was blocked has no name in the mount, and that is no error.
Result<uint64_t> with_nameless(uint64_t nameless, const Result<uint64_t>& named) {
  if (named) return *named + nameless;
  return nameless > 0 && (named.error().code == ENOENT || named.error().code == EINVAL) ? nameless : named;
}

}  // namespace

Result<Summary> AdminService::summary(const Caller& caller) {
  return Summarizer(parts_.summary, caller).summarize();
}

Result<> AdminService::list(const Caller& caller, const std::string& path, std::optional<FileState> state,
                            const std::function<bool(const FileReport&)>& visit) {
  const Rights rights(caller);
  return each_owned_name(parts_.ledger, rights, path, [&](const OwnedName& owned) -> Result<bool> {
    std::optional<FileReport> file = TRY(parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) {
      return parts_.reporter.report(tx, rights, owned.name);
    }));
    if (!file || (state && file->state != state)) return true;
    file->path = owned.path;
    return visit(*file);
  });
}

Result<std::unique_ptr<Wait>> AdminService::wait(const Caller& caller,
                                                 const std::vector<std::string>& paths) {
  return std::unique_ptr<Wait>(TRY(DeliveryWait::of_paths(parts_.waits, caller, paths)));
}

Result<std::unique_ptr<Wait>> AdminService::wait_strictly(const Caller& caller,
                                                          const std::vector<std::string>& paths) {
  return begin_strict_wait(parts_.waits, parts_.jobs, parts_.claims, caller, paths);
}

Result<uint64_t> AdminService::apply_to_files(const Rights& rights, const std::string& path,
                                              std::string_view applies_to, const FileCommand& command) {
  uint64_t count = 0;
  TRY(each_owned_name(parts_.ledger, rights, path, [&](const OwnedName& owned) -> Result<bool> {
    const bool applied = TRY(command(owned.name));
    if (applied) parts_.kernel.drop_stale_names();
    if (!applied && owned.path == path && !owned.is_directory) {
      return fail(EINVAL, "{} is not {}. {}", printable(path), applies_to,
                  owned.name.state.is_withheld() ? "It matches a `hold` pattern: rename it to have it sent."
                                                 : "`penstock ls` shows its state.");
    }
    if (applied && (!owned.is_directory || count == 0)) ++count;
    return true;
  }));
  TRY(parts_.ledger.sync());
  return count;
}

/// For the blocked steps whose name has left the mount, such as removals.
Result<uint64_t> AdminService::apply_to_nameless_steps(const Rights& rights, const std::string& path,
                                                       const StepCommand& command) {
  uint64_t count = 0;
  TRY(each_blocked_step(parts_.ledger, path, [&](Transaction& tx, const Step& step) {
    if (step.in_flight || !rights.owns(step) || tx.names.has(step.name)) return;
    if (command(tx, step)) tx.after_commit([&count] { ++count; });
  }));
  TRY(parts_.ledger.sync());
  return count;
}

Result<uint64_t> AdminService::publish(const Caller& caller, const std::string& path) {
  const Rights rights(caller);
  const uint64_t nameless = TRY(apply_to_nameless_steps(rights, path, [&](Transaction& tx, const Step& step) {
    return parts_.commands.publish_step(tx, step);
  }));
  Result<uint64_t> published = with_nameless(
      nameless,
      apply_to_files(rights, path,
                     "held for a doubt about its content, blocked to spare another file, or a barrier",
                     [&](const Name& name) { return parts_.commands.publish(name.id); }));
  // `penstock publish done` with a held file in it means that file, and not to go without it.
  const bool has_found_none =
      published ? *published == 0 : published.error().code == ENOENT || published.error().code == EINVAL;
  if (!has_found_none || !TRY(parts_.commands.overrule_barriers(rights, path))) return published;
  TRY(parts_.ledger.sync());
  return 1;
}

Result<uint64_t> AdminService::discard(const Caller& caller, const std::string& path) {
  const Rights rights(caller);
  const uint64_t nameless = TRY(apply_to_nameless_steps(rights, path, [&](Transaction& tx, const Step& step) {
    parts_.commands.discard_step(tx, step);
    return true;
  }));
  DirectoryCheck directories(parts_.ledger, parts_.tree, parts_.kernel);
  return with_nameless(
      nameless, apply_to_files(rights, path, "held, lost or blocked", [&](const Name& name) -> Result<bool> {
        TRY(directories.before_discard(name));
        return parts_.commands.discard(rights, name.id);
      }));
}

Result<uint64_t> AdminService::forget(const Caller& caller, const std::string& path) {
  DirectoryCheck directories(parts_.ledger, parts_.tree, parts_.kernel);
  return apply_to_files(Rights(caller), path,
                        "delivered and closed, or a check or a rename of it is under way",
                        [&](const Name& name) -> Result<bool> {
                          TRY(directories.before_forget(name));
                          return parts_.commands.forget(name.id);
                        });
}

Result<uint64_t> AdminService::forget_older_than(const Caller& caller, const std::string& path,
                                                 Duration age) {
  OldNames pass(parts_.old_names, caller, age, OldNames::Reason::command);
  TRY(pass.begin(path));
  for (bool has_more = true; has_more;) has_more = TRY(pass.advance());
  TRY(parts_.ledger.sync());
  // As for the other commands, directories count as one, and only if there was nothing else.
  return std::max<uint64_t>(pass.counts().files, pass.counts().directories > 0 ? 1 : 0);
}

Result<uint64_t> AdminService::retry(const Caller& caller, const std::string& path) {
  const Rights rights(caller);
  Id blocker_of_path = 0;
  const Result<> named = parts_.ledger.transact([&](Transaction& tx) -> Result<> {
    const Name name = TRY(rights.resolve(tx, path));
    const std::optional<Step> reveal = tx.steps.reveal_of(name.id);
    const std::optional<Step> blocker =
        reveal ? Blockers().of(tx, *reveal) : Blockers().of_node(tx, name.node);
    blocker_of_path = blocker ? blocker->id : 0;
    if (blocker) Queue::hasten(tx, blocker->id);
    return {};
  });
  uint64_t count = blocker_of_path != 0 ? 1 : 0;
  TRY(each_blocked_step(parts_.ledger, path, [&](Transaction& tx, const Step& step) {
    if (!rights.owns(step) || step.id == blocker_of_path) return;
    Queue::hasten(tx, step.id);
    tx.after_commit([&count] { ++count; });
  }));
  if (!named && count == 0) return fail(named.error());
  parts_.sender.ask_to_retry();
  return count;
}

Result<> AdminService::change_meta(const Caller& caller, const std::function<void(Transaction&)>& change) {
  if (!Rights(caller).is_privileged()) {
    return fail(EPERM,
                "this concerns every user of the mount, so only root or the daemon's own user may do it.");
  }
  TRY(parts_.ledger.transact(change));
  return parts_.ledger.sync();
}

Result<> AdminService::set_paused(const Caller& caller, bool paused) {
  return change_meta(caller, [&](Transaction& tx) {
    tx.change_meta().paused = paused;
    tx.after_commit([this, paused]() REQUIRES(spool_lock) { parts_.sender.set_paused(paused); });
  });
}

Result<> AdminService::acknowledge_power_cut(const Caller& caller) {
  return change_meta(caller, [](Transaction& tx) {
    tx.change_meta().missing_since_ns = 0;
    tx.change_meta().rescued_files = 0;
  });
}

std::unique_ptr<Jobs> AdminService::jobs(const Caller& caller) {
  return std::make_unique<ClientJobs>(parts_.jobs, caller,
                                      std::make_unique<NameClaims::OnDirectories>(parts_.claims));
}

void AdminService::probe_lock() { const SpoolLock lock(parts_.ledger.mutex()); }

void AdminService::probe_round() {
  const SpoolLock lock(parts_.ledger.mutex());
  parts_.dispatcher_alarm.ring_now();
  parts_.ledger.mutex().await_that(Instant::max(), [this, ended = parts_.rounds.ended()]() REQUIRES(
                                                       spool_lock) { return parts_.rounds.ended() > ended; });
}

}  // namespace penstock::spool
