#include "spool/dispatch/fences.h"

#include "base/path.h"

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

void record_attempt(Core& core, const Step& step) {
  if (step.only_reads()) return;
  core.rows.insert(Attempt{.id = core.ledger->next_id(),
                           .writer_id = core.rows.get<Meta>(1).writer_id,
                           .path = step.path,
                           .source = step.source,
                           .temporary = step.kind == OperationKind::file ? step.version : step.id,
                           .user = step.user});
}

void change_writer(Core& core, Meta meta, std::string writer_id) {
  // Nobody will resume or replace the temporaries of the old id, so they go the same way.
  for (const Version& version : core.rows.large_undelivered_versions(kLargeContentBytes, kMostTemporaries)) {
    const std::optional<std::string> path = core.tree.any_path_of(version.node);
    if (!path) continue;
    const Attributes owner = core.rows.get<Node>(version.node).attributes;
    record_attempt(core, {.path = *path, .user = {owner.uid, owner.gid}, .version = version.id});
  }
  meta.writer_id = std::move(writer_id);
  core.rows.update(meta);
}

std::vector<Operation> Fences::due() {
  const std::string writer_id = core_.rows.get<Meta>(1).writer_id;
  const bool peer_can_fence = core_.traffic.met.capabilities.has(Capability::fence);
  auto out = std::ranges::count_if(fences_, [](const auto& entry) { return entry.second.out; });
  std::vector<Operation> operations;
  are_tried_ = true;
  for (const Attempt& attempt : core_.rows.attempts()) {
    const auto known = fences_.find(attempt.id);
    Fence fence = known == fences_.end() ? Fence{attempt} : known->second;
    // Under the present id a fence only tidies up, where nothing is going to use the temporary again.
    const bool is_needed =
        attempt.writer_id != writer_id || (!fence.refusal && !core_.rows.find<Version>(attempt.temporary) &&
                                           !core_.rows.find<Step>(attempt.temporary));
    if (!fence.out && (!is_needed || !peer_can_fence)) {
      // Should another receiver take over from this one, it will have to be fenced after all.
      if (core_.traffic.met.has_earlier_work) continue;
      core_.rows.erase(attempt);
      core_.ledger->after_commit([this, id = attempt.id] { fences_.erase(id); });
      continue;
    }
    // `wait` and `retry` give it another try, as they do a blocked step.
    const uint64_t retries = core_.traffic.retries;
    if (fence.sent_at_retry != retries)
      fence = {.attempt = attempt, .out = fence.out, .sent_at_retry = retries};
    if (!fence.refusal) are_tried_ = false;
    if (fence.out || std::cmp_greater_equal(out, kMaxFencesOut)) continue;
    if (fence.retry > due_in({})) {
      core_.alarm.ring_within(kFenceRetry);
      continue;
    }
    ++out;
    operations.push_back(fence_for(attempt));
    core_.ledger->after_commit([this, fence] { (fences_[fence.attempt.id] = fence).out = true; });
  }
  return operations;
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

bool Fences::apply(Id operation, const Outcome& outcome) {
  const auto found = fences_.find(operation);
  if (found == fences_.end()) return false;
  const bool is_over = outcome.kind == Outcome::Kind::done ||
                       (outcome.kind == Outcome::Kind::refused && is_unreachable(outcome.error));
  if (is_over) core_.rows.erase(found->second.attempt);
  core_.ledger->after_commit([this, found, is_over, kind = outcome.kind, error = outcome.error] {
    if (is_over) {
      fences_.erase(found);
      return;
    }
    Fence& fence = found->second;
    fence.out = false;
    if (kind != Outcome::Kind::refused) return;
    fence.refusal = error;
    fence.retry = due_in(kFenceRetry);
  });
  return true;
}

}  // namespace penstock::spool
