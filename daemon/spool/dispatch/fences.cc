#include "spool/dispatch/fences.h"

#include <algorithm>
#include <utility>

#include "base/path.h"
#include "spool/source/put_source.h"

namespace penstock::spool {
namespace {

constexpr Duration kFenceRetry = std::chrono::seconds(1);
constexpr size_t kMaxFencesOut = 256;
/// Beyond this many, the temporaries of files that were sent ahead are left to the old receiver's sweep.
constexpr size_t kMostTemporaries = 1024;

bool are_related(std::string_view one, std::string_view other) {
  return !one.empty() && !other.empty() && (is_within(one, other) || is_within(other, one));
}

/// No receiver can have got anywhere with such a path.
bool is_unreachable(const Error& refusal) { return refusal.code == ENAMETOOLONG || refusal.code == ELOOP; }

Operation fence_for(const Attempt& attempt) {
  return {.id = attempt.id,
          .kind = OperationKind::fence,
          .path = attempt.path,
          .user = attempt.user,
          .version = attempt.temporary,
          .fenced_writer = attempt.writer_id,
          .progress = std::make_shared<Progress>()};
}

}  // namespace

Id temporary_of(const Step& step) {
  if (step.kind != OperationKind::file) return step.id;
  const bool is_resumable = step.has_caller && step.size_bytes >= kResumableFromBytes;
  return is_resumable ? lasting_temporary(step.user.uid, step.path) : step.version;
}

void Fences::record_attempt(Transaction& tx, const Step& step) {
  if (step.only_reads()) return;
  tx.attempts.insert({.id = tx.next_id(),
                      .writer_id = tx.meta().writer_id,
                      .path = step.path,
                      .source = step.source,
                      .temporary = temporary_of(step),
                      .user = step.user},
                     {});
}

void Fences::change_writer(Transaction& tx, Tree& tree, std::string writer_id) {
  // Nobody will resume or replace the temporaries of the old id, so they go the same way.
  for (const Version& version : tx.versions.large_and_undelivered(kLargeContentBytes, kMostTemporaries)) {
    const std::optional<std::string> path = tree.any_path_of(tx, version.node);
    if (!path) continue;
    const Attributes owner = tx.nodes.get(version.node).attributes;
    record_attempt(tx, {.path = *path, .user = {owner.uid, owner.gid}, .version = version.id});
  }
  tx.change_meta().writer_id = std::move(writer_id);
}

Fences::Work Fences::take_work(Transaction& tx) {
  const Peer& peer = sender_.report().peer;
  auto in_flight = std::ranges::count_if(fences_, [](const auto& entry) { return entry.second.in_flight; });
  Work work;
  for (const Attempt& attempt : tx.attempts.all()) {
    const auto known = fences_.find(attempt.id);
    Fence fence = known == fences_.end() ? Fence{attempt} : known->second;
    // Under the present id a fence only tidies up, where nothing is going to use the temporary again.
    const bool is_needed = attempt.writer_id != tx.meta().writer_id ||
                           (!fence.refusal && !is_lasting_temporary(attempt.temporary) &&
                            !tx.versions.has(attempt.temporary) && !tx.steps.has(attempt.temporary));
    if (!fence.in_flight && (!is_needed || !peer.capabilities.has(Capability::fence))) {
      // Should another receiver take over from this one, it will have to be fenced after all.
      if (peer.has_earlier_work) continue;
      // Its upload may be about to be cancelled, which leaves a temporary to tidy up.
      if (!tx.steps.with_fate(Fate::undecided, attempt.user.uid, 1).empty()) continue;
      tx.attempts.erase(attempt.id, {});
      tx.after_commit([this, id = attempt.id] { fences_.erase(id); });
      continue;
    }
    // `wait` and `retry` give it another try, as they do a blocked step.
    const uint64_t retries = sender_.retries();
    if (fence.sent_at_retry != retries)
      fence = {.attempt = attempt, .in_flight = fence.in_flight, .sent_at_retry = retries};
    if (!fence.refusal) work.are_all_tried = false;
    if (fence.in_flight || std::cmp_greater_equal(in_flight, kMaxFencesOut)) continue;
    if (fence.next_try > tx.due_in({})) {
      alarm_.ring_within(kFenceRetry);
      continue;
    }
    ++in_flight;
    fence.in_flight = true;
    work.fences.push_back(fence_for(attempt));
    tx.after_commit([this, fence] { fences_[fence.attempt.id] = fence; });
  }
  return work;
}

std::optional<Error> Fences::obstacle_to(const Step& step) const {
  for (const auto& [id, fence] : fences_) {
    for (const std::string* const path : {&fence.attempt.path, &fence.attempt.source}) {
      if (fence.refusal && (are_related(*path, step.path) || are_related(*path, step.source)))
        return fence.refusal;
    }
  }
  return std::nullopt;
}

bool Fences::apply(Transaction& tx, Id operation, const Outcome& outcome) {
  const auto found = fences_.find(operation);
  if (found == fences_.end()) return false;
  const bool is_over = outcome.kind == Outcome::Kind::done ||
                       (outcome.kind == Outcome::Kind::refused && is_unreachable(outcome.error));
  if (is_over) tx.attempts.erase(operation, {});
  tx.after_commit(
      [this, found, is_over, kind = outcome.kind, error = outcome.error, next_try = tx.due_in(kFenceRetry)] {
        if (is_over) {
          fences_.erase(found);
          return;
        }
        Fence& fence = found->second;
        fence.in_flight = false;
        if (kind != Outcome::Kind::refused) return;
        fence.refusal = error;
        fence.next_try = next_try;
      });
  return true;
}

}  // namespace penstock::spool
