#include "spool/dispatch/dispatcher.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/crash_point.h"
#include "spool/queue/queue.h"

namespace penstock::spool {
namespace {

using std::chrono::milliseconds;

/// The most answers or names in one transaction, which keeps FUSE requests waiting for the lock.
constexpr size_t kBatch = 256;
/// Names that settle within this time share a round.
constexpr Duration kGatherNames = milliseconds(20);
/// For a barrier that waits for a name to settle or a file to be sealed.
constexpr Duration kLookAgain = milliseconds(100);
/// Changes that nobody asked to have synced are synced this often; it also paces retries of a failed round.
constexpr Duration kHousekeeping = milliseconds(1000);

}  // namespace

Dispatcher::Dispatcher(const Parts& parts)
    : parts_(parts),
      fences_(parts.sender, parts.alarm),
      picker_(parts.options, parts.tree, parts.sender, parts.rounds, parts.in_flight, parts.calls, fences_,
              parts.streams, parts.await_joint) {}

Dispatcher::~Dispatcher() {
  is_stopping_ = true;
  run_round();
}

void Dispatcher::run_round() {
  SpoolMutex& mutex = parts_.ledger.mutex();
  // The ledger has logged the cause, and shows it in the status.
  if (!advance()) parts_.alarm.ring_within(kHousekeeping);
  {
    const SpoolLock lock(mutex);
    parts_.rounds.end();
    mutex.signal_progress();
  }
  parts_.ledger_file.checkpoint(mutex);
  if (parts_.ledger_file.has_checkpoint_due() || parts_.ledger_file.has_unsynced())
    parts_.alarm.ring_within(kHousekeeping);
}

Result<> Dispatcher::advance() {
  TRY(apply_mail());
  bool wants_link = false;
  TRY(parts_.ledger.in_slices([&](Transaction& tx) REQUIRES(spool_lock) {
    ripen(tx);
    // What has passed a barrier goes out in this round, and what is left is for the next.
    if (advance_barriers(tx)) parts_.alarm.ring_now();
    if (!is_stopping_ && picker_.pick(tx, picked_)) return true;
    forget_cancellations(tx);
    wants_link = plan_next_round(tx);
    return false;
  }));
  if (!is_stopping_) {
    // By itself, since it goes by what the above has derived.
    wants_link |= TRY(parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) {
      const bool has_blocks = parts_.streams.advance(tx);
      return parts_.kept_files.advance(tx) || has_blocks;
    }));
  }
  return sync_and_act(wants_link);
}

Result<> Dispatcher::apply_mail() {
  SenderMailbox::Mail mail = parts_.mailbox.collect();
  std::ranges::move(std::exchange(picked_.answers, {}), std::back_inserter(answers_));
  parts_.ledger_file.restore_reserve();
  {
    const SpoolLock lock(parts_.ledger.mutex());
    parts_.rounds.begin();
    parts_.sender.set_report(mail.report);
    for (Answer& answer : mail.answers) {
      if (!parts_.side.apply(answer)) answers_.push_back(std::move(answer));
    }
  }
  while (!answers_.empty()) {
    crash_point("spool.before_receipt");
    const size_t count = std::min(kBatch, answers_.size());
    if (apply_answers(count)) continue;
    for (size_t tried = 0; tried < count; ++tried) TRY(apply_last_answer());
  }
  // Only now, since those answers concern the earlier writer id.
  return record_peer(mail);
}

/// Applies the last `count` answers, all or none.
Result<> Dispatcher::apply_answers(size_t count) {
  TRY(parts_.ledger.change([&](Transaction& tx) REQUIRES(spool_lock) {
    for (const auto& [id, outcome] : std::span(answers_).last(count)) {
      if (!fences_.apply(tx, id, outcome)) parts_.outcomes.apply(tx, id, outcome);
    }
  }));
  answers_.resize(answers_.size() - count);
  has_applied_answers_ = true;
  return {};
}

/// An answer that the ledger cannot take, such as the digests of a file of 40 TiB, blocks only its own step.
/// If the ledger cannot take that either, the fault is the ledger's, and the answer waits for it.
Result<> Dispatcher::apply_last_answer() {
  Result<> applied = apply_answers(1);
  if (applied) return {};
  const Error cause{EIO, "the destination's answer cannot be recorded in " + applied.error().message};
  Outcome original = std::exchange(answers_.back().second,
                                   {.kind = Outcome::Kind::refused, .error = cause, .maybe_done = true});
  if (original.kind == Outcome::Kind::done && apply_answers(1)) return {};
  answers_.back().second = std::move(original);
  return applied;
}

Result<> Dispatcher::record_peer(const SenderMailbox::Mail& mail) {
  const PeerReport& report = mail.report;
  const Peer& peer = report.peer;
  const std::string& writer_id = mail.writer_id;
  TRY(parts_.ledger.transact([&](Transaction& tx) {
    if (tx.meta().known_storage != mail.known_storage) tx.change_meta().known_storage = mail.known_storage;
    if (report.state == PeerState::connected &&
        (tx.meta().capabilities != peer.capabilities || tx.meta().allow_delete != peer.allow_delete)) {
      tx.change_meta().capabilities = peer.capabilities;
      tx.change_meta().allow_delete = peer.allow_delete;
    }
    const Meta& known = tx.meta();
    if (known.receiver_id == peer.id && known.receiver_address == peer.address &&
        known.writer_id == writer_id)
      return;
    tx.change_meta().receiver_id = peer.id;
    tx.change_meta().receiver_address = peer.address;
    if (tx.meta().writer_id != writer_id) Fences::change_writer(tx, parts_.tree, writer_id);
  }));
  writer_id_ = writer_id;
  return {};
}

/// Does a batch of all that time has brought about.
void Dispatcher::ripen(Transaction& tx) {
  const Due now = tx.due_in({});
  for (const Name& name : tx.names.ripe(now, kBatch)) parts_.planner.take_turn(tx, name.id);
  for (const Step& step : tx.steps.delayed_until(now, kBatch)) Queue::hasten(tx, step.id);
  if (Queue::fill_vacancy(tx, kBatch)) parts_.alarm.ring_now();
}

/// Returns whether there may be more to do at once.
bool Dispatcher::advance_barriers(Transaction& tx) {
  if (const std::optional<Due> next = parts_.removed.advance(tx))
    parts_.alarm.ring_within(milliseconds(std::max<Due>(*next - tx.due_in({}), 0)));
  if (parts_.is_rescheduling()) {
    parts_.alarm.ring_within(kLookAgain);
    return false;
  }
  const bool has_examined = parts_.barriers.advance(tx);
  const RemovalOrder::Progress removals =
      parts_.removals.advance(tx, parts_.sender.report().state == PeerState::connected);
  if (removals == RemovalOrder::Progress::look_again) parts_.alarm.ring_within(kLookAgain);
  return has_examined || removals == RemovalOrder::Progress::more;
}

/// Those from before every barrier, also one that is still settling.
void Dispatcher::forget_cancellations(Transaction& tx) {
  if (!tx.cancellations.any()) return;
  parts_.alarm.ring_within(kHousekeeping);
  if (tx.due_in({}) < next_forgetting_) return;
  next_forgetting_ = tx.due_in(kHousekeeping);
  tx.cancellations.drop_before(
      older_of(older_of(tx.steps.lowest_ticket(), tx.names.oldest_change()), kLastId));
}

/// Returns whether there is work for a link besides what is in flight, or soon will be.
bool Dispatcher::plan_next_round(Transaction& tx) {
  const std::optional<Due> next_name = tx.names.next_due();
  const Due next_step = tx.steps.next_due();
  const Due now = tx.due_in({});
  for (const std::optional<Due> next :
       {next_name, next_step != 0 ? std::optional(next_step) : std::nullopt}) {
    if (!next) continue;
    parts_.alarm.ring_within(*next <= now ? Duration()
                                          : std::max<Duration>(milliseconds(*next - now), kGatherNames));
  }
  if (!parts_.ledger.problem().empty()) parts_.alarm.ring_within(kHousekeeping);

  const auto is_ready = [&](Lane lane) { return !tx.steps.ready(lane, 1).empty(); };
  return !parts_.sender.is_paused() &&
         (is_ready(Lane::small) || is_ready(Lane::large) || !tx.steps.waiting_removals(0, 1).empty() ||
          (next_name && *next_name <= tx.due_in(parts_.options.settle)));
}

Result<> Dispatcher::sync_and_act(bool wants_link) {
  SpoolLock lock(parts_.ledger.mutex());
  const std::vector<Garbage> garbage = parts_.account.take_garbage();
  RemoteCalls::Ended ended = parts_.calls.take_ended();
  if (!is_stopping_)
    std::ranges::move(parts_.side.take(parts_.sender.is_connected()), std::back_inserter(side_handoffs_));
  const bool is_sending = !parts_.in_flight.empty() || !parts_.side.empty();
  lock.unlock();

  const Instant now = parts_.ledger.runtime().now();
  if (has_applied_answers_ || !picked_.handoffs.empty() || !garbage.empty() ||
      std::ranges::any_of(side_handoffs_, SideOperations::needs_sync) || now >= last_sync_ + kHousekeeping) {
    TRY(parts_.ledger.sync());
    has_applied_answers_ = false;
    last_sync_ = now;
  }

  if (!picked_.handoffs.empty()) crash_point("spool.before_send");
  // Steps last, since a version's upload takes over from its batches.
  std::ranges::move(std::exchange(picked_.handoffs, {}), std::back_inserter(side_handoffs_));
  parts_.mailbox.hand_over(std::exchange(side_handoffs_, {}), writer_id_, wants_link || is_sending);
  if (!picked_.answers.empty()) parts_.alarm.ring_now();
  if (!garbage.empty()) crash_point("spool.before_free");
  parts_.account.delete_garbage(garbage);
  lock.lock();
  RemoteCalls::announce(std::move(ended));
  return {};
}

}  // namespace penstock::spool
