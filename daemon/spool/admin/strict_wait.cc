#include "spool/admin/strict_wait.h"

#include "base/text.h"
#include "spool/admin/jobs.h"
#include "spool/admin/name_snapshot.h"
#include "spool/admin/wait.h"

namespace penstock::spool {
namespace {

/// About half of what the sender may have out, which leaves room for other people's files.
constexpr size_t kMostChecksOut = kMaxOperationsOut / 2;
constexpr size_t kChecksPerBatch = 64;
/// For a name that changes between its check's start and its answer.
constexpr int kMostCheckAttempts = 8;

/// Takes the roll of the names in scope, awaits their delivery, and has the receiver check each of them.
class StrictWait final : public Wait {
 public:
  StrictWait(Core& core, const Caller& caller, std::unique_ptr<Delivery> delivery,
             const DiscardLog& withdrawals)
      : core_(core),
        reporter_(core, caller),
        withdrawals_(withdrawals),
        delivery_(std::move(delivery)),
        jobs_(make_checks(core, caller)) {}

  Result<> take_roll() {
    const bool is_full = TRY(core_.transact([&]() -> Result<bool> {
      if (roll_ && withdrawals_.latest_at > began_)
        return fail(EAGAIN, "files were forgotten or discarded while the wait listed its own. Run it again.");
      if (!roll_) roll_.emplace(core_, reporter_, delivery_->tops());
      return roll_->fill();
    }));
    if (!is_full) return {};
    phase_ = Phase::delivering;
    return core_.transact([&] { delivery_->renew(Delivery::OpenFiles::await); });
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
  enum class Phase { taking_roll, delivering, checking, concluding };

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
      case Phase::taking_roll:
        return take_roll();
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
    const std::lock_guard lock(core_.mutex);
    const InFlight& traffic = core_.traffic;
    if (traffic.peer != PeerState::connected || traffic.met.capabilities.has(Capability::check)) return {};
    return fail(
        EOPNOTSUPP,
        "the receiver at {} is too old to confirm files, which `wait --strict` needs. Upgrade it, or run "
        "`penstock wait` and then `penstock verify`.",
        printable(traffic.met.address));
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
      while (unstarted_.size() < kChecksPerBatch && roll_->size() > 0)
        unstarted_.push_back({.name = roll_->take().value()});
      TRY(start(std::exchange(unstarted_, {})));
    }
    for (const JobResult& result : jobs_->collect(longest)) {
      Check check = std::move(checks_.extract(result.ticket).mapped());
      if (!result.file) TRY(reconsider(std::move(check), result.file.error()));
    }
    report_.remaining = {.files = roll_->size() + unstarted_.size() + checks_.size()};
    report_.failure_count = failure_count_;
    report_.failures = failures_;
    if (report_.remaining.files > 0) return {};
    // `mv new run/f` took a name off the roll, so `new` must arrive in its place.
    if (names_have_gone_) TRY(core_.transact([&] { delivery_->renew(Delivery::OpenFiles::name); }));
    phase_ = Phase::concluding;
    return {};
  }

  /// In a transaction. None if the name has gone.
  std::optional<Name> look_up(Check& check) {
    std::optional<Name> name = core_.rows.find<Name>(check.name);
    if (!name) return name;
    const auto node = core_.rows.get<Node>(name->node);
    check.file = {
        .path = core_.tree.path_of(*name), .attributes = node.attributes, .size_bytes = node.size_bytes};
    check.sealed = node.sealed;
    check.receipt = node.receipt;
    return name;
  }

  Result<> start(std::vector<Check> batch) {
    return core_.transact([&]() -> Result<> {
      for (Check& check : batch) {
        std::optional<Name> name = look_up(check);
        if (!name && withdrawals_.latest_at > began_) {
          return fail(
              ENOENT,
              "a file left the mount before it was confirmed, and may have been forgotten or discarded. "
              "Copy it again, or check the destination yourself.");
        }
        names_have_gone_ |= !name;
        if (!name) continue;
        const uint64_t ticket = next_ticket_++;
        core_.ledger->after_commit([this, &check, ticket, started = jobs_->check(ticket, std::move(*name))] {
          if (!started) return add_failure(check.file, started.error());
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
    TRY(core_.transact([&]() -> Result<> {
      if (core_.traffic.peer == PeerState::refusing) return fail(EACCES, "{}", core_.traffic.peer_cause);
      is_there = look_up(now).has_value();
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

  void add_failure(FileReport file, const Error& error) {
    ++failure_count_;
    if (failures_.size() >= kMostReported) return;
    file.state = FileState::lost;
    file.cause = error.message;
    if (!reporter_.owns(file.attributes)) {
      file = {.path = delivery_->scope_of(file.path),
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

  Core& core_;
  Reporter reporter_;
  const DiscardLog& withdrawals_;
  const Id began_ = core_.ledger->next_id();
  const std::unique_ptr<Delivery> delivery_;
  const std::unique_ptr<Checks> jobs_;
  Phase phase_ = Phase::taking_roll;
  std::optional<NameSnapshot> roll_;
  std::vector<Check> unstarted_;
  std::map<uint64_t, Check> checks_;  ///< By ticket.
  uint64_t next_ticket_ = 0;
  bool names_have_gone_ = false;
  uint64_t failure_count_ = 0;
  std::vector<FileReport> failures_;
  WaitReport report_;
};

}  // namespace

Result<std::unique_ptr<Wait>> begin_strict_wait(Core& core, const Caller& caller,
                                                const std::vector<std::string>& paths,
                                                const DiscardLog& withdrawals) {
  auto wait = std::make_unique<StrictWait>(
      core, caller, TRY(Delivery::of_paths(core, caller, paths, withdrawals)), withdrawals);
  TRY(wait->take_roll());
  return wait;
}

}  // namespace penstock::spool
