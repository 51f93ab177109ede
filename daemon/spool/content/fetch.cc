#include "spool/content/fetch.h"

#include <unistd.h>

#include "spool/store/versions.h"

namespace penstock::spool {

Result<std::shared_ptr<Fetch>> Fetch::start(const Parts& parts, Call& call, const Version& version) {
  // The destination may have filled holes in.
  const uint64_t reserved_bytes = TRY(parts.ledger.transact(
      [&](Transaction& tx) { return Blobs::most_bytes_for(tx.versions.checksum_of(version)); }));
  TRY(parts.space.reserve(call, reserved_bytes));
  std::shared_ptr<Fetch> fetch(new Fetch(parts, version, reserved_bytes));
  Fd data = TRY(parts.blobs.create(fetch->blob_));
  if (::ftruncate(data.get(), static_cast<off_t>(version.size_bytes)) != 0)
    return fail_errno("cannot make a file in the spool");
  fetch->remote_->content.data = std::make_shared<const Fd>(std::move(data));
  fetch->retry_ = parts.sender.ask_to_retry();
  TRY(parts.ledger.transact([&](Transaction& tx) { return fetch->enqueue(tx); }));
  return fetch;
}

Fetch::~Fetch() {
  if (kept_) return;
  // If this cannot be recorded, the step runs to its end and fills a file that has no name.
  std::ignore = parts_.ledger.transact([&](Transaction& tx)
                                           REQUIRES(spool_lock) { parts_.calls.abandon(tx, remote_->step); });
  parts_.blobs.unlink(blob_);
  parts_.space.correct(reserved_bytes_, 0);
}

Result<> Fetch::enqueue(Transaction& tx) {
  const std::optional<Name> name = tx.names.twin_of(version_.node, 0);
  if (!name) return fail(ESTALE, "it has been removed");
  Step step = parts_.planner.step_for(tx, OperationKind::fetch, *name, tx.nodes.get(version_.node));
  step.lane = Lane::fetch;
  parts_.calls.start(tx, step, remote_);
  return {};
}

Result<std::shared_ptr<const Fd>> Fetch::finish(Call& call) {
  Result<> answer;
  const Result<> waited =
      parts_.waiter.await(call, [&](Transaction& tx) REQUIRES(spool_lock) -> Result<bool> {
        if (remote_->outcome) answer = check(*remote_->outcome);
        TRY(check_not_stuck(tx));
        return remote_->outcome.has_value();
      });
  if (!waited) {
    const int code = waited.error().code;
    return fail(code == EINTR || code == kNotYet ? code : EIO, "{}", waited.error().message);
  }
  TRY(answer);
  const std::shared_ptr<const Fd>& data = remote_->content.data;
  const uint64_t taken_bytes = Blobs::measure(data->get());
  TRY(parts_.ledger.transact([&](Transaction& tx) {
    Versions::set_blob(tx, version_.id, blob_, taken_bytes);
    parts_.retention.keep_copy(tx, version_);
  }));
  kept_ = true;
  parts_.space.correct(reserved_bytes_, taken_bytes);
  return data;
}

Result<> Fetch::check_not_stuck(Transaction& tx) {
  const std::optional<Step> step = tx.steps.find(remote_->step);
  if (!step) return {};
  if (step->waits_for != 0 && parts_.sender.is_paused())
    return fail(EIO, "a change to its path is waiting while sending is paused. Run `penstock resume`.");
  Blockers blockers;
  const std::optional<HoldUp> hold_up = parts_.hold_ups.of(tx, blockers, *step, {step->id, retry_});
  if (!hold_up || hold_up->awaits_retry) return {};
  return fail(EIO, "{}{}", hold_up->blocker ? "a change to its path is blocked: " : "",
              hold_up->error.message);
}

Result<> Fetch::check(const Outcome& outcome) const {
  if (outcome.kind != Outcome::Kind::done) {
    const int code = outcome.error.code;
    return fail(code == ESTALE || code == EACCES || code == EPERM || code == ENOSPC ? code : EIO, "{}",
                outcome.error.message);
  }
  if (!outcome.checksum || outcome.checksum->digest() != version_.digest) {
    return fail(ESTALE, "the destination no longer has what was delivered");
  }
  return {};
}

}  // namespace penstock::spool
