#include "spool/admin/delivery_wait.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/path.h"
#include "base/text.h"

namespace penstock::spool {
namespace {

/// A poll may overstay by this much to end a pass, and by as much for the last sync, so that `wait --timeout
/// 0` can succeed.
constexpr Duration kGrace = std::chrono::seconds(2);

Result<> check_provable(Transaction& tx, const Name& name, const std::string& path) {
  const Node node = tx.nodes.get(name.node);
  if (node.is_local_only())
    return fail(EINVAL, "{} is a FIFO or a socket, and these are never sent.", printable(path));
  if (name.is_supplanted() && (node.is_directory() || node.is_at_rest()))
    return fail(ENOENT,
                "{} was delivered, but has since been changed, replaced or removed at the destination.",
                printable(path));
  if (node.is_foreign && !node.is_directory() && node.draft == 0)
    return fail(ENOENT,
                "{} was not written through this mount, so it has no receipt. To await a rename or a chmod "
                "of it, name its directory.",
                printable(path));
  return {};
}

}  // namespace

Result<std::unique_ptr<DeliveryWait>> DeliveryWait::of_paths(const Parts& parts, const Caller& caller,
                                                             const std::vector<std::string>& paths) {
  std::unique_ptr<DeliveryWait> wait(new DeliveryWait(parts, caller));
  const Rights& rights = wait->rights_;
  TRY(wait->begin([&](Transaction& tx) REQUIRES(spool_lock) -> Result<> {
    Scopes scopes;
    for (const std::string& path : paths.empty() ? std::vector<std::string>{""} : paths) {
      const Name name = TRY(rights.resolve(tx, path, true));
      TRY(check_provable(tx, name, path));
      scopes.emplace_back(tx, parts.survey.tree, parts.survey.open_files, rights, name, true);
    }
    wait->survey_.emplace(tx, parts.survey, rights, std::move(scopes), &parts.discards);
    wait->survey_->add_latecomers(tx, Unclosed::name);
    return {};
  }));
  return wait;
}

Result<std::unique_ptr<DeliveryWait>> DeliveryWait::of_node(const Parts& parts, Id node) {
  std::unique_ptr<DeliveryWait> wait(new DeliveryWait(parts, Caller()));
  TRY(wait->begin([&](Transaction& tx) REQUIRES(spool_lock) -> Result<> {
    Scopes scopes;
    for (const Name& name : tx.names.of(node))
      scopes.emplace_back(tx, parts.survey.tree, parts.survey.open_files, wait->rights_, name, false);
    wait->survey_.emplace(tx, parts.survey, wait->rights_, std::move(scopes), nullptr);
    return {};
  }));
  return wait;
}

DeliveryWait::~DeliveryWait() {
  const SpoolLock lock(parts_.ledger.mutex());
  parts_.ledger.remove_observer(*this);
}

Result<> DeliveryWait::begin(const Start& start) {
  {
    const SpoolLock lock(parts_.ledger.mutex());
    TRY(parts_.ledger.transact_locked(start));
    parts_.ledger.add_observer(*this);
  }
  return hurry();
}

Result<> DeliveryWait::renew(Unclosed unclosed) {
  TRY(parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) {
    survey_->renew(tx);
    survey_->add_latecomers(tx, unclosed);
  }));
  return hurry();
}

Result<> DeliveryWait::hurry() {
  return parts_.ledger.in_slices([&](Transaction& tx) REQUIRES(spool_lock) { return survey_->hurry(tx); });
}

void DeliveryWait::on_commit(const Changes& changes) {
  survey_->note(changes);
  if (!remaining_) return;
  for (const StepChange& change : changes.steps) remaining_->note(change);
}

bool DeliveryWait::is_over(Transaction& tx) {
  Survey::State state = Survey::State::more;
  while (state == Survey::State::more) state = survey_->advance(tx);
  return state == Survey::State::over;
}

Result<WaitReport> DeliveryWait::poll(Duration longest) {
  const Instant deadline = steady_time() + longest;
  SpoolLock lock(parts_.ledger.mutex());
  const bool is_over = TRY(advance_until(deadline));
  WaitReport report;
  if (is_over) survey_->failures().write_to(report);
  TRY(parts_.ledger.transact_locked([&](Transaction& tx) REQUIRES(spool_lock) {
    list_open_files(tx, is_over ? SIZE_MAX : kMostReported, report);
    if (!is_over) list_barriers(tx, report);
    report.missing_since_ns = tx.meta().missing_since_ns;
  }));
  if (!is_over) report.remaining = TRY(remaining());
  report.finished = is_over && await_round(std::max(deadline, steady_time() + kGrace));
  if (!report.finished || parts_.ledger.problem().empty()) return report;
  // A round that fails ends too.
  lock.unlock();
  TRY(parts_.ledger.sync());
  return report;
}

Result<bool> DeliveryWait::advance_until(Instant deadline) {
  SpoolMutex& mutex = parts_.ledger.mutex();
  while (true) {
    const Survey::State state = TRY(parts_.ledger.transact_locked(
        [&](Transaction& tx) REQUIRES(spool_lock) { return survey_->advance(tx); }));
    if (state == Survey::State::over) return true;
    if (state == Survey::State::more) {
      if (steady_time() >= deadline + kGrace) return false;
      mutex.let_others_in();
      continue;
    }
    const auto is_worth_waking = [this, round = parts_.rounds.ended()]() REQUIRES(spool_lock) {
      return survey_->is_worth_advancing(parts_.rounds.ended() != round);
    };
    if (!mutex.await_progress(deadline, is_worth_waking)) return false;
  }
}

/// The round that recorded the last receipts also syncs them and frees their space.
bool DeliveryWait::await_round(Instant deadline) {
  const auto has_ended = [this, round = parts_.rounds.begun()]()
                             REQUIRES(spool_lock) { return parts_.rounds.ended() >= round; };
  return parts_.ledger.mutex().await_that(deadline, has_ended);
}

Result<FileCount> DeliveryWait::remaining() {
  if (std::ranges::count(scopes(), 0, &Scope::name) > 0) {
    return parts_.ledger.transact_locked([&](Transaction& tx)
                                             REQUIRES(spool_lock) { return remaining_in_spool(tx); });
  }
  if (!remaining_ || remaining_revision_ != survey_->revision())
    remaining_.emplace(scopes(), survey_->ticket());
  remaining_revision_ = survey_->revision();
  while (TRY(parts_.ledger.transact_locked([&](Transaction& tx) { return remaining_->count_on(tx); })))
    parts_.ledger.mutex().let_others_in();
  return parts_.ledger.transact_locked(
      [&](Transaction& tx) REQUIRES(spool_lock) { return remaining_->count(tx, parts_.in_flight); });
}

FileCount DeliveryWait::remaining_in_spool(Transaction& tx) {
  const FileCounts counts = tx.nodes.counts(rights_.only_uid());
  FileCount sum = counts[static_cast<size_t>(FileState::queued)];
  sum += counts[static_cast<size_t>(FileState::sending)];
  if (rights_.is_privileged()) sum.bytes -= std::min(sum.bytes, parts_.in_flight.done_bytes());
  return sum;
}

void DeliveryWait::list_barriers(Transaction& tx, WaitReport& report) {
  report.waiting.clear();
  if (scopes().empty()) return;
  // One look for all scopes, however many there are.
  std::string_view common = scopes().front().path();
  for (const Scope& scope : scopes()) {
    while (!is_within(scope.path(), common)) common = parent_of(common);
  }
  const auto is_awaited = [&](const Step& step) {
    return std::ranges::any_of(scopes(), [&](const Scope& scope) { return scope.awaits(step); });
  };
  parts_.survey.reporter.add_waiting(tx, rights_, PathRange::below(parent_of(common)), report.waiting,
                                     is_awaited);
}

void DeliveryWait::list_open_files(Transaction& tx, size_t most, WaitReport& report) {
  report.open.clear();
  const auto& latecomers = survey_->latecomers().all();
  std::set<const Scope*> with_foreign_files;
  for (const auto& [node, file] : parts_.survey.open_files.all()) {
    if (file->writers == 0 || report.open.size() >= most) continue;
    const auto late = latecomers.find(node);
    for (const Name& name : tx.names.of(node)) {
      const Scope* const scope =
          late != latecomers.end() ? late->second.scope : scope_containing(tx, scopes(), name);
      std::optional<FileReport> open =
          scope == nullptr ? std::nullopt : parts_.survey.reporter.report(tx, rights_, name);
      if (!open) continue;
      const bool is_foreign = !rights_.owns(open->attributes);
      if (is_foreign)
        open = {.path = scope->shown_path(), .cause = "a file of another user is still open for writing"};
      if (survey_->unclosed() == Unclosed::await && late != latecomers.end() && late->second.ticket == 0)
        report.awaited_path = open->path;
      open->state = FileState::writing;
      if (is_foreign && with_foreign_files.contains(scope)) continue;
      if (is_foreign) with_foreign_files.insert(scope);
      report.open.push_back(std::move(*open));
    }
  }
}

}  // namespace penstock::spool
