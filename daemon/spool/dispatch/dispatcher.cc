#include "spool/dispatch/dispatcher.h"

#include <algorithm>

#include "base/crash_point.h"
#include "spool/dispatch/outcomes.h"
#include "spool/names/owners.h"
#include "spool/queue/preconditions.h"

namespace penstock::spool {
namespace {

using std::chrono::milliseconds;

/// The most records in one transaction, which keeps FUSE requests waiting for the lock.
constexpr size_t kBatch = 128;
/// Names that settle within this time share a round.
constexpr Duration kGatherNames = milliseconds(20);
/// Changes that nobody asked to have synced are synced this often; it also paces retries of a failed round.
constexpr Duration kHousekeeping = milliseconds(1000);
constexpr size_t kMaxFetchesOut = 16;

}  // namespace

Dispatcher::Dispatcher(Core& core, SenderMailbox& courier)
    : core_(core), courier_(courier), thread_([this] { run(); }) {}

Dispatcher::~Dispatcher() {
  stopping_ = true;
  core_.alarm.ring_within({});
  thread_.join();
}

void Dispatcher::run() {
  name_this_thread("spool-pump");
  for (bool last = false; !last;) {
    core_.alarm.sleep();
    last = stopping_;
    // The ledger has logged the cause, and shows it in the status.
    if (!round()) core_.alarm.ring_within(kHousekeeping);
    if (core_.stock.trim()) core_.alarm.ring_within(kHousekeeping);
    {
      const std::lock_guard lock(core_.mutex);
      core_.rounds_ended = core_.rounds_begun;
    }
    core_.progressed.notify_all();
    core_.ledger->checkpoint(core_.mutex);
    if (core_.ledger->has_checkpoint_due()) core_.alarm.ring_within(kHousekeeping);
  }
}

Result<> Dispatcher::round() {
  TRY(apply_mail());
  TRY(settle_names());
  TRY(pick_steps());
  TRY(make_durable());
  const bool wants_link = TRY(plan_next_round());
  if (!parcels_.empty()) crash_point("spool.before_send");
  courier_.hand_over(std::exchange(parcels_, {}), writer_id_, wants_link, std::exchange(has_news_, false));
  return {};
}

Result<> Dispatcher::apply_mail() {
  SenderMailbox::Mail mail = courier_.collect();
  std::ranges::move(mail.answers, std::back_inserter(answers_));
  InFlight& traffic = core_.traffic;
  {
    const std::lock_guard lock(core_.mutex);
    ++core_.rounds_begun;
    traffic.peer = mail.peer;
    traffic.met = std::move(mail.met);
    traffic.peer_cause = std::move(mail.peer_cause);
    traffic.peer_as_of_retry = mail.peer_as_of_retry;
    core_.previews.set_stalled(traffic.paused || !traffic.peer_cause.empty());
    core_.ledger->restore_reserve();
  }
  while (!answers_.empty()) {
    crash_point("spool.before_receipt");
    const size_t count = std::min(kBatch, answers_.size());
    if (apply_answers(count)) continue;
    for (size_t tried = 0; tried < count; ++tried) TRY(apply_last_answer());
  }
  // Only now, since those answers concern the earlier writer id.
  return record_peer(traffic.met, mail.writer_id);
}

/// Applies the last `count` answers, all or none.
Result<> Dispatcher::apply_answers(size_t count) {
  TRY(core_.change([&] {
    for (Answer& answer : std::span(answers_).last(count)) apply_answer(answer);
  }));
  answers_.resize(answers_.size() - count);
  applied_answers_ = true;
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

void Dispatcher::apply_answer(Answer& answer) {
  if (fences_.apply(answer.first, answer.second)) return;
  apply_outcome(core_, core_.rows.get<Step>(answer.first), answer.second);
  const bool ended = !core_.rows.find<Step>(answer.first);
  core_.ledger->after_commit([this, &answer, ended] {
    InFlight& traffic = core_.traffic;
    traffic.out.erase(answer.first);
    if (!ended) return;
    ++traffic.finished;
    if (auto errand = traffic.errands.extract(answer.first)) {
      ended_errands_.emplace_back(std::move(errand.mapped()), std::move(answer.second));
    }
  });
}

Result<> Dispatcher::record_peer(const Peer& peer, const std::string& writer_id) {
  TRY(core_.transact([&] {
    auto meta = core_.rows.get<Meta>(1);
    meta.receiver_id = peer.id;
    meta.receiver_address = peer.address;
    core_.rows.update(meta);
    if (meta.writer_id != writer_id) change_writer(core_, meta, writer_id);
  }));
  writer_id_ = writer_id;
  return {};
}

Result<> Dispatcher::settle_names() {
  return core_.transact([&] {
    const Due now = due_in({});
    std::vector<Id> due;
    core_.rows.each_due_name(kNotDue, now, [&](const Name& name) {
      due.push_back(name.id);
      return due.size() < 2 * kBatch;
    });
    for (const Id name : due) core_.planner.settle(core_.rows.get<Name>(name));
    core_.rows.release_steps(now);
    for (const Id node : core_.store.expire_copies(now)) core_.planner.refresh(node);
    has_news_ |= core_.previews.review(core_.rows, core_.tree, core_.planner);
  });
}

Result<> Dispatcher::pick_steps() {
  return core_.transact([&] {
    const InFlight& traffic = core_.traffic;
    if (traffic.peer != PeerState::connected || stopping_) return;
    for (Operation& fence : fences_.due()) {
      core_.ledger->after_commit([this, fence = std::move(fence)] { parcels_.push_back({fence}); });
    }
    if (!fences_.are_tried()) return;
    const auto room_in = [&](Lane lane, size_t most) {
      return most -
             std::ranges::count_if(traffic.out, [&](const auto& out) { return out.second.lane == lane; });
    };
    pick_lane(Lane::fetch, room_in(Lane::fetch, kMaxFetchesOut));
    if (traffic.paused) return;
    pick_lane(Lane::large, room_in(Lane::large, kMaxLargeOperationsOut));
    pick_lane(Lane::small, room_in(Lane::small, kMaxOperationsOut - kMaxLargeOperationsOut - kMaxFetchesOut));
  });
}

/// The oldest, except that in every other round those that were postponed come last. Hundreds of puts from a
/// file system that hangs would otherwise fill the lane each time.
std::vector<Step> Dispatcher::next_steps(Lane lane, size_t room) {
  const std::set<Id>& postponed = core_.traffic.postponed;
  if (room == 0 || postponed.empty() || core_.rounds_begun % 2 == 0)
    return core_.rows.ready_steps(lane, room);
  std::vector<Step> steps = core_.rows.ready_steps(lane, room + postponed.size());
  std::ranges::stable_partition(steps, [&](const Step& step) { return !postponed.contains(step.id); });
  steps.resize(std::min(steps.size(), room));
  return steps;
}

void Dispatcher::pick_lane(Lane lane, size_t room) {
  for (const Step& step : next_steps(lane, room)) {
    core_.rows.set_out(step, true);
    if (std::optional<Node> node = core_.rows.find<Node>(step.node);
        node && node->state == FileState::queued && !step.only_reads()) {
      node->state = FileState::sending;
      core_.rows.update(*node);
    }
    core_.ledger->after_commit(
        [this, lane, parcel = wrap(step), outcome = outcome_without_sending(step)]() mutable {
          core_.traffic.out[parcel.operation.id] = {lane, parcel.operation.progress};
          core_.traffic.postponed.erase(parcel.operation.id);
          if (outcome) {
            answers_.emplace_back(parcel.operation.id, std::move(*outcome));
            core_.alarm.ring_within({});
          } else {
            parcels_.push_back(std::move(parcel));
          }
        });
  }
}

std::optional<Outcome> Dispatcher::outcome_without_sending(const Step& step) const {
  if (std::optional<Error> obstacle = fences_.obstacle_to(step)) {
    // A receiver that is in the middle of a change will end it by itself.
    const auto kind = obstacle->code == EBUSY ? Outcome::Kind::postponed : Outcome::Kind::refused;
    return Outcome{kind, std::move(*obstacle)};
  }
  if (step.kind == OperationKind::check && !core_.traffic.met.capabilities.has(Capability::check)) {
    return Outcome{Outcome::Kind::refused,
                   {EOPNOTSUPP,
                    "the receiver is of an older release, which cannot confirm that files are there. "
                    "Upgrade it, or use `penstock verify`."}};
  }
  return std::nullopt;
}

Handoff Dispatcher::wrap(const Step& step) {
  const std::optional<Version> version = core_.rows.find<Version>(step.version);
  Handoff parcel{.operation = {.id = step.id,
                               .kind = step.kind,
                               .path = step.path,
                               .source = step.target.empty() ? step.source : step.target,
                               .attributes = step.attributes,
                               .user = step.user,
                               .replaces_removed = step.replaces != RemoteOwnership::none &&
                                                   step.kind != OperationKind::remove,
                               .unconfirmed = step.replaces == RemoteOwnership::doubtful,
                               .attempted = step.maybe_done || step.refusals > 0,
                               .version = step.version,
                               .size_bytes = version ? version->size_bytes : 0,
                               .digest = version ? version->digest : std::nullopt,
                               .precondition = precondition_of(core_, step),
                               .provenance = provenance_of(core_.rows, step),
                               .progress = std::make_shared<Progress>()}};
  // The receiver knows a symbolic link by its target. Release 1 would only log the digest, as a file's.
  if (S_ISLNK(step.attributes.mode) && core_.traffic.met.capabilities.has(Capability::preconditions)) {
    if (const std::optional<Node> node = core_.rows.find<Node>(step.node))
      parcel.operation.digest = SentContent::of_link(node->target).digest;
  }
  if (step.errand) {
    const RemoteCall& errand = *core_.traffic.errands.at(step.id);
    parcel.content = errand.content;
    parcel.operation.progress = errand.progress;
  } else if (step.kind == OperationKind::file) {
    parcel.blob = version->blob;
    parcel.content.checksum = core_.rows.checksum_of(*version);
  }
  return parcel;
}

Result<> Dispatcher::make_durable() {
  std::unique_lock lock(core_.mutex);
  const std::vector<Garbage> garbage = core_.store.take_garbage();
  lock.unlock();

  const Instant now = steady_time();
  if (std::exchange(applied_answers_, false) || !parcels_.empty() || !garbage.empty() ||
      now >= last_sync_ + kHousekeeping) {
    TRY(core_.ledger->sync());
    last_sync_ = now;
  }
  if (!garbage.empty()) crash_point("spool.before_free");
  const uint64_t freed_bytes = core_.store.delete_garbage(garbage);

  lock.lock();
  core_.store.refund(freed_bytes);
  for (auto& [errand, outcome] : std::exchange(ended_errands_, {})) errand->outcome = std::move(outcome);
  return {};
}

Result<bool> Dispatcher::plan_next_round() {
  return core_.transact([&]() -> Result<bool> {
    InFlight& traffic = core_.traffic;
    has_news_ |= std::exchange(traffic.has_news, false);
    Due next_name = kWithheld;
    core_.rows.each_due_name(kNotDue, kWithheld - 1,
                             [&](const Name& name) { return next_name = name.due, false; });
    const Due next_step = core_.rows.next_step_due();
    const Due next = std::min(next_name, next_step == kNotDue ? kWithheld : next_step);
    const Due now = due_in({});
    if (next != kWithheld) {
      core_.alarm.ring_within(next <= now ? Duration(0)
                                          : std::max<Duration>(milliseconds(next - now), kGatherNames));
    }
    if (core_.ledger->has_unsynced() || core_.store.keeps_copies() || !core_.ledger->problem().empty()) {
      core_.alarm.ring_within(kHousekeeping);
    }

    const auto is_ready = [&](Lane lane) { return !core_.rows.ready_steps(lane, 1).empty(); };
    if (!traffic.out.empty() || is_ready(Lane::fetch)) return true;
    return !traffic.paused && (is_ready(Lane::small) || is_ready(Lane::large) ||
                               !core_.previews.listed().empty() || next_name <= due_in(core_.options.settle));
  });
}

}  // namespace penstock::spool
