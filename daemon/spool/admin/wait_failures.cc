#include "spool/admin/wait_failures.h"

#include <algorithm>
#include <utility>

#include "base/path.h"

namespace penstock::spool {

void WaitFailures::add(const Scope& scope, Failure failure) {
  const bool is_new = keys_.insert(failure.key).second;
  if (!is_new) {
    // That a file is held or lost says more than that a step of it is blocked.
    const auto known = std::ranges::find(first_by_path_, failure.key, &Failure::key);
    if (known == first_by_path_.end() || failure.file.state == FileState::blocked) return;
    first_by_path_.erase(known);
  }
  if (!rights_.owns(failure.file.attributes)) {
    failure.file = {.path = scope.shown_path(),
                    .state = failure.file.state,
                    .cause = "a file of another user is not delivered. Ask its owner or an administrator."};
  }
  const auto place =
      std::ranges::upper_bound(first_by_path_, failure.file.path, {},
                               [](const Failure& one) -> const std::string& { return one.file.path; });
  first_by_path_.insert(place, std::move(failure));
  if (first_by_path_.size() > kMostReported) first_by_path_.pop_back();
}

void WaitFailures::add_lost(const Scope& scope, Id key, std::string path, uint32_t uid, Error error) {
  add(scope, {key,
              {.path = std::move(path),
               .state = FileState::lost,
               .attributes = {.uid = uid},
               .cause = std::move(error.message)},
              error.code});
}

void WaitFailures::add_step(Transaction& tx, const Scope& scope, const Step& step, const HoldUp& hold_up) {
  const std::optional<Step>& blocker = hold_up.blocker;
  const bool is_own = blocker && (blocker->id == step.id || (step.name != 0 && blocker->name == step.name) ||
                                  (step.node != 0 && blocker->node == step.node));
  std::string cause =
      blocker ? Reporter::blocked_cause(tx, rights_, *blocker, is_own) : hold_up.error.message;
  // A directory and its `reveal` count as one.
  const Id node = step.node != 0 ? step.node : tx.names.find(step.name).value_or(Name()).node;
  add(scope, {node != 0 ? node : step.id, reporter_.report(tx, step, std::move(cause)), hold_up.error.code});
}

void WaitFailures::add_if_held_or_lost(Transaction& tx, const Scope& scope, const Name& name) {
  std::optional<FileReport> file = reporter_.report(tx, rights_, name);
  if (file && (file->state == FileState::held || file->state == FileState::lost))
    add(scope, {name.node, std::move(*file)});
}

void WaitFailures::add_removed(const Scope& scope) {
  add_lost(scope, scope.node(), scope.shown_path(), rights_.user().uid,
           {ENOENT, "it was removed during the wait, so it may not have been delivered."});
}

void WaitFailures::add_discards(const Scope& scope, const DiscardLog& log, Id began) {
  if (!log.has_any_after(began)) return;
  if (!log.is_complete_after(began)) {
    add_lost(
        scope, began, scope.shown_path(), rights_.user().uid,
        {EIO, "so many files were discarded during the wait that some may have been here. Run it again."});
  }
  if (scope.is_removed()) return;
  const std::vector<std::string> paths = scope.paths();
  for (const DiscardLog::Discard& discard : log.discards()) {
    if (discard.at < began) continue;
    const bool is_inside =
        std::ranges::any_of(paths, [&](const std::string& own) { return is_within(discard.path, own); });
    const bool counts = is_inside ? scope.has_every_owner() || rights_.may_have_written(discard.attributes)
                                  : is_within(scope.path(), discard.path);
    if (!counts) continue;
    add(scope, {discard.at,
                {.path = discard.shown_path,
                 .state = FileState::lost,
                 .attributes = discard.attributes,
                 .cause = "it was discarded during the wait, so it has not been delivered."}});
  }
}

void WaitFailures::write_to(WaitReport& report) const {
  report.failure_count = keys_.size();
  report.failures.clear();
  for (const Failure& failure : first_by_path_) report.failures.push_back(failure.file);
}

Result<> WaitFailures::first() const {
  if (first_by_path_.empty()) return {};
  return fail(first_by_path_.front().code, "{}", first_by_path_.front().file.cause);
}

}  // namespace penstock::spool
