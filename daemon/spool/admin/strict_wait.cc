#include "spool/admin/strict_wait.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/path.h"
#include "base/text.h"
#include "spool/admin/name_snapshot.h"
#include "spool/names/hidden_names.h"

namespace penstock::spool {
namespace {

/// About half of what the sender may have out, which leaves room for other people's files.
constexpr size_t kMostChecksOut = kMaxOperationsOut / 2;
constexpr size_t kChecksPerBatch = 64;
/// For a name that changes between its check's start and its answer.
constexpr int kMostCheckAttempts = 8;

/// Takes a snapshot of the names in scope, awaits their delivery, and has the receiver check each of them.
class StrictWait final : public Wait {
 public:
  StrictWait(const DeliveryWait::Parts& parts, const ClientJobs::Parts& job_parts, const Caller& caller,
             Id began, std::unique_ptr<NameClaims::OnPaths> claim, std::unique_ptr<DeliveryWait> delivery)
      : ledger_(parts.ledger),
        tree_(parts.survey.tree),
        sender_(parts.survey.sender),
        discards_(parts.discards),
        rights_(caller),
        began_(began),
        claim_(std::move(claim)),
        delivery_(std::move(delivery)),
        jobs_(job_parts, caller) {}

  Result<> take_snapshot() {
    const bool is_full = TRY(ledger_.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<bool> {
      if (snapshot_ && discards_.has_any_after(began_))
        return fail(EAGAIN, "files were forgotten or discarded while the wait listed its own. Run it again.");
      if (!snapshot_) snapshot_.emplace(tx, rights_, delivery_->scopes());
      return snapshot_->fill(tx);
    }));
    if (!is_full) return {};
    phase_ = Phase::delivering;
    return delivery_->renew(Unclosed::await);
  }

  Result<WaitReport> poll(Duration longest) override {
    const Instant deadline = steady_time() + longest;
    do {
      TRY(require_capable_peer());
      const Phase before = phase_;
      TRY(advance(std::max(deadline - steady_time(), Duration())));
      if (phase_ == before && steady_time() >= deadline) break;
    } while (!report_.finished);
    return report_;
  }

 private:
  enum class Phase { listing, delivering, checking, concluding };

  /// What was to be found at the destination.
  struct Check {
    Id name = 0;
    int attempts = 0;
    FileReport file;
    Id sealed = 0;
    Id receipt = 0;
  };

  Result<> advance(Duration longest) {
    switch (phase_) {
      case Phase::listing:
        return take_snapshot();
      case Phase::delivering:
        return await_delivery(longest);
      case Phase::checking:
        return check_names(longest);
      case Phase::concluding:
        break;
    }
    return conclude(longest);
  }

  Result<> require_capable_peer() {
    const SpoolLock lock(ledger_.mutex());
    const PeerReport& report = sender_.report();
    if (report.state != PeerState::connected || report.peer.capabilities.has(Capability::check)) return {};
    return fail(
        EOPNOTSUPP,
        "the receiver at {} is too old to confirm files, which `wait --strict` needs. Upgrade it, or run "
        "`penstock wait` and then `penstock verify`.",
        printable(report.peer.address));
  }

  Result<> await_delivery(Duration longest) {
    report_ = TRY(delivery_->poll(longest));
    if (!report_.finished || report_.failure_count > 0) return {};
    report_.finished = false;
    phase_ = Phase::checking;
    return {};
  }

  Result<> check_names(Duration longest) {
    // Not for as long as there is room: names that need no check must not keep the caller past its deadline.
    for (size_t batch = 0; batch < kMostChecksOut / kChecksPerBatch && checks_.size() < kMostChecksOut;
         ++batch) {
      while (unstarted_.size() < kChecksPerBatch && snapshot_->size() > 0)
        unstarted_.push_back({.name = snapshot_->take().value()});
      TRY(start(std::exchange(unstarted_, {})));
    }
    for (const JobResult& result : jobs_.collect(longest)) {
      Check check = std::move(checks_.extract(result.ticket).mapped());
      if (!result.file) TRY(reconsider(std::move(check), result.file.error()));
    }
    report_.remaining = {.files = snapshot_->size() + unstarted_.size() + checks_.size()};
    report_.failure_count = failure_count_;
    report_.failures = failures_;
    if (report_.remaining.files > 0) return {};
    // `mv new run/f` took a name out of the snapshot, so `new` must arrive in its place.
    if (names_have_gone_) TRY(delivery_->renew(Unclosed::name));
    phase_ = Phase::concluding;
    return {};
  }

  /// None if the name has gone.
  std::optional<Name> look_up(Transaction& tx, Check& check) {
    std::optional<Name> name = tx.names.find(check.name);
    if (!name) return name;
    const auto node = tx.nodes.get(name->node);
    check.file = {.path = shown_path(tx, tree_.path_of(tx, *name)),
                  .attributes = node.attributes,
                  .size_bytes = node.size_bytes};
    check.sealed = node.sealed;
    check.receipt = node.receipt;
    return name;
  }

  Result<> start(std::vector<Check> batch) {
    return ledger_.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<> {
      for (Check& check : batch) {
        std::optional<Name> name = look_up(tx, check);
        if (!name && discards_.has_any_after(began_)) {
          return fail(
              ENOENT,
              "a file left the mount before it was confirmed, and may have been forgotten or discarded. "
              "Copy it again, or check the destination yourself.");
        }
        names_have_gone_ |= !name;
        if (!name) continue;
        const uint64_t ticket = next_ticket_++;
        const Result<> started = jobs_.check(tx, ticket, name->id);
        tx.after_commit([this, &check, ticket, started] {
          if (!started) {
            add_failure(check.file, started.error());
            return;
          }
          checks_.emplace(ticket, check);
        });
      }
      return {};
    });
  }

  /// A check that fails says nothing of a file that has been renamed or rewritten since it began.
  Result<> reconsider(Check check, const Error& error) {
    TRY(require_capable_peer());
    Check now = check;
    bool is_there = false;
    TRY(ledger_.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<> {
      if (sender_.is_refused()) return fail(EACCES, "{}", sender_.report().cause);
      is_there = look_up(tx, now).has_value();
      return {};
    }));
    if (is_there && now.receipt != check.receipt && now.file.path == check.file.path)
      return {};  // It has just arrived anew.
    const bool changed = now.file.path != check.file.path || now.sealed != check.sealed ||
                         now.file.attributes.mtime_ns != check.file.attributes.mtime_ns;
    ++check.attempts;
    if (!is_there || (changed && check.attempts < kMostCheckAttempts)) {
      unstarted_.push_back(std::move(check));
    } else {
      add_failure(std::move(now.file), error);
    }
    return {};
  }

  /// What stands for `path` where the caller may not learn of that.
  std::string scope_of(std::string_view path) const {
    const Scopes& scopes = delivery_->scopes();
    const auto found =
        std::ranges::find_if(scopes, [&](const Scope& scope) { return is_within(path, scope.path()); });
    return found == scopes.end() ? scopes.front().path() : found->shown_path();
  }

  void add_failure(FileReport file, const Error& error) {
    ++failure_count_;
    if (failures_.size() >= kMostReported) return;
    file.state = FileState::lost;
    file.cause = error.message;
    if (!rights_.owns(file.attributes)) {
      file = {.path = scope_of(file.path),
              .state = file.state,
              .cause =
                  "a file of another user is not confirmed at the destination. Ask its owner or an "
                  "administrator."};
    }
    failures_.push_back(std::move(file));
  }

  Result<> conclude(Duration longest) {
    report_ = TRY(delivery_->poll(longest));
    report_.failure_count += failure_count_;
    report_.failures.insert(report_.failures.end(), failures_.begin(), failures_.end());
    return {};
  }

  Ledger& ledger_;
  Tree& tree_;
  const SenderState& sender_;
  const DiscardLog& discards_;
  const Rights rights_;
  const Id began_;
  const std::unique_ptr<NameClaims::OnPaths> claim_;
  const std::unique_ptr<DeliveryWait> delivery_;
  ClientJobs jobs_;
  Phase phase_ = Phase::listing;
  std::optional<NameSnapshot> snapshot_;
  std::vector<Check> unstarted_;
  std::map<uint64_t, Check> checks_;  ///< By ticket.
  uint64_t next_ticket_ = 0;
  bool names_have_gone_ = false;
  uint64_t failure_count_ = 0;
  std::vector<FileReport> failures_;
  WaitReport report_;
};

}  // namespace

Result<std::unique_ptr<Wait>> begin_strict_wait(const DeliveryWait::Parts& wait_parts,
                                                const ClientJobs::Parts& job_parts, NameClaims& claims,
                                                const Caller& caller, const std::vector<std::string>& paths) {
  auto claim = std::make_unique<NameClaims::OnPaths>(claims, paths);
  const Id began = wait_parts.ledger.ids().next();
  auto wait = std::make_unique<StrictWait>(wait_parts, job_parts, caller, began, std::move(claim),
                                           TRY(DeliveryWait::of_paths(wait_parts, caller, paths)));
  TRY(wait->take_snapshot());
  return wait;
}

}  // namespace penstock::spool
