#include "spool/dispatch/picker.h"

#include <algorithm>
#include <utility>

#include "base/path.h"
#include "spool/dispatch/kept_files.h"
#include "spool/dispatch/loans.h"
#include "spool/names/owners.h"
#include "spool/queue/preconditions.h"
#include "spool/queue/queue.h"
#include "spool/queue/residue.h"
#include "spool/source/put_source.h"

namespace penstock::spool {
namespace {

/// Room for the operations that are no steps.
constexpr size_t kMaxOthersOut = 256 + kMaxInquiriesOut;
constexpr size_t kStepsPerSlice = 256;

}  // namespace

bool Picker::pick(Transaction& tx, Picked& picked) {
  if (sender_.report().state != PeerState::connected) return false;
  Fences::Work work = fences_.take_work(tx);
  for (Operation& fence : work.fences) {
    tx.after_commit([&picked, fence = std::move(fence)] { picked.handoffs.push_back({fence}); });
  }
  if (!work.are_all_tried || sender_.is_paused()) return false;
  pick_lane(tx, Lane::large, kMaxLargeOperationsOut, picked);
  const size_t most_small = kMaxOperationsOut - kMaxLargeOperationsOut - kMaxOthersOut;
  const size_t count = pick_lane(tx, Lane::small, most_small, picked);
  return count == kStepsPerSlice;
}

/// The oldest, except that in every other round those that were postponed come last. Hundreds of puts from a
/// file system that hangs would otherwise fill the lane each time.
std::vector<Step> Picker::next_steps(Transaction& tx, Lane lane, size_t room) {
  const std::set<Id>& postponed = in_flight_.postponed();
  if (room == 0 || postponed.empty() || rounds_.begun() % 2 == 0) return tx.steps.ready(lane, room);
  std::vector<Step> steps = tx.steps.ready(lane, room + postponed.size());
  std::ranges::sort(steps, {},
                    [&](const Step& step) { return std::pair(postponed.contains(step.id), step.id); });
  steps.resize(std::min(steps.size(), room));
  return steps;
}

size_t Picker::pick_lane(Transaction& tx, Lane lane, size_t most, Picked& picked) {
  const std::vector<Step> steps =
      next_steps(tx, lane, std::min(kStepsPerSlice, most - in_flight_.in(lane).size()));
  for (const Step& step : steps) {
    Queue::set_in_flight(tx, step, true);
    tx.after_commit([this, &picked, lane, handoff = handoff_for(tx, step),
                     outcome = outcome_without_sending(tx, step)]() REQUIRES(spool_lock) mutable {
      in_flight_.add(handoff.operation.id, lane, handoff.operation.progress);
      if (outcome) {
        picked.answers.emplace_back(handoff.operation.id, std::move(*outcome));
      } else {
        if (handoff.operation.kind == OperationKind::file)
          handoff.operation.sent_ahead_to = streams_.hand_over(handoff.operation.version);
        picked.handoffs.push_back(std::move(handoff));
      }
    });
  }
  return steps.size();
}

std::optional<Outcome> Picker::outcome_without_sending(Transaction& tx, const Step& step) const {
  if (std::optional<Error> obstacle = fences_.obstacle_to(step)) {
    // A receiver that is in the middle of a change will end it by itself.
    const auto kind = obstacle->code == EBUSY ? Outcome::Kind::postponed : Outcome::Kind::refused;
    return Outcome{kind, std::move(*obstacle)};
  }
  if (step.kind == OperationKind::check && !sender_.report().peer.capabilities.has(Capability::check)) {
    return Outcome{Outcome::Kind::refused,
                   {EOPNOTSUPP,
                    "the receiver is of an older release, which cannot confirm that files are there. "
                    "Upgrade it, or use `penstock verify`."}};
  }
  if (!wanted_sums(step).empty() && !sender_.report().peer.capabilities.has(Capability::sums)) {
    return Outcome{Outcome::Kind::refused,
                   {EOPNOTSUPP,
                    "the receiver is of an older release, which takes no checksums. Upgrade it, or do "
                    "without `checksums`."}};
  }
  const std::optional<Version> version =
      step.kind == OperationKind::file ? tx.versions.find(step.version) : std::nullopt;
  if (version && version->joint_at != 0) return await_joint_(step);
  const bool needs_blocks =
      step.kind == OperationKind::keep || (version && version->is_partial && tx.away.end_of(version->id) > 0);
  if (needs_blocks && !sender_.takes_blocks()) {
    return Outcome{Outcome::Kind::refused,
                   {EOPNOTSUPP,
                    "a part of it is only at the receiver, which is now of an older release and cannot use "
                    "it. Upgrade the receiver."}};
  }
  return std::nullopt;
}

SumKinds Picker::wanted_sums(const Step& step) const {
  if (step.kind == OperationKind::file) return options_.sums;
  return step.kind == OperationKind::verify ? calls_.at(step.id).wanted_sums : SumKinds();
}

Handoff Picker::handoff_for(Transaction& tx, const Step& step) {
  const Peer& peer = sender_.report().peer;
  const std::optional<Version> version = tx.versions.find(step.version);
  Handoff handoff{.operation = {.id = step.id,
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
                                .precondition = precondition_of(tx, options_, step, peer.clock_ahead_ns),
                                .provenance = provenance_of(tx, step)}};
  handoff.operation.wanted_sums = wanted_sums(step);
  if (version && (step.kind == OperationKind::rename || step.kind == OperationKind::link))
    handoff.operation.sums = version->sums();
  // The receiver knows a symbolic link by its target. Release 1 would only log the digest, as a file's.
  if (S_ISLNK(step.attributes.mode) && peer.capabilities.has(Capability::preconditions)) {
    if (const std::optional<Node> node = tx.nodes.find(step.node))
      handoff.operation.digest = SentContent::of_link(node->target).digest;
  }
  if (S_ISDIR(step.attributes.mode) && peer.capabilities.has(Capability::browse) &&
      (step.kind == OperationKind::rename || step.kind == OperationKind::attributes)) {
    if (const std::optional<Node> node = tx.nodes.find(step.node);
        node && node->is_foreign && node->identity != 0)
      handoff.operation.digest = Digest::of_unread(node->identity, 0);
  }
  handoff.operation.provenance.continues_file =
      options_.shows_destination && step.kind == OperationKind::file && !step.first;
  if (step.kind == OperationKind::rename && S_ISDIR(step.attributes.mode) &&
      peer.capabilities.has(Capability::merge) && is_kept_directory(tx, step.path)) {
    handoff.operation.merge_last = options_.markers;
  }
  if (step.kind == OperationKind::keep)
    handoff.operation.kept = KeptFiles::for_readers_of(tx, step.node).value().name();
  if (step.has_caller) {
    const RemoteCall& call = calls_.at(step.id);
    handoff.content = call.content;
    handoff.operation.progress = call.progress;
    apply_terms(call.terms, handoff.operation);
    handoff.operation.is_resumable = is_lasting_temporary(temporary_of(step));
    if (handoff.operation.is_resumable) handoff.operation.version = temporary_of(step);
    return handoff;
  }
  handoff.operation.progress = std::make_shared<Progress>();
  if (step.kind == OperationKind::file) {
    handoff.blob = version->blob;
    handoff.slot = version->slot;
    handoff.content.checksum = tx.versions.checksum_of(*version);
    if (sender_.takes_blocks()) add_loans(tx, *version, tree_.is_live(name_of(step.path)), handoff);
  }
  return handoff;
}

}  // namespace penstock::spool
