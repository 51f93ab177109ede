#include "spool/queue/queue.h"

#include <algorithm>

#include "spool/api/outbox.h"

namespace penstock::spool {
namespace {

constexpr Duration kFirstRetry = std::chrono::seconds(1);
constexpr Duration kSlowestRetry = std::chrono::seconds(60);

}  // namespace

void Queue::append(Step& step) {
  step.id = ledger_.next_id();
  if (step.since == 0) step.since = step.id;
  if (step.changed_ns == 0) step.changed_ns = wall_time_ns();
  step.decided_ns = step.changed_ns;
  step.gate = gate_of(step);
  rows_.insert(step);
}

void Queue::erase(const Step& step) {
  rows_.erase(step);
  regate_behind(step.id);
}

void Queue::rewrite(Step step) {
  step.refusals = 0;
  step.refused_at = 0;
  step.decided_ns = step.changed_ns;
  step.error = {0, ""};
  step.gate = gate_of(step);
  rows_.update(step);
  for (const Step& behind : rows_.steps_gated_by(step.id, SIZE_MAX / 2))
    rows_.set_gate(behind, gate_of(behind));
}

void Queue::make_removal(const Step& step, const std::string& path, RemoteOwnership claim, Due due) {
  std::vector<DirectoryOwner> owners = step.directory_owners;
  std::erase_if(owners,
                [&](const DirectoryOwner& owner) { return owner.of_source != (path == step.source); });
  for (DirectoryOwner& owner : owners) owner.of_source = false;
  rewrite({.id = step.id,
           .kind = OperationKind::remove,
           .path = path,
           .attributes = step.attributes,
           .user = step.user,
           .replaces = claim,
           .since = step.since,
           .changed_ns = step.changed_ns,
           .due = due,
           .reach_bytes = 0,
           .directory_owners = std::move(owners)});
}

void Queue::block(Step step, Error error) {
  step.due = due_in(std::min<Duration>(kFirstRetry * (1 << std::min(step.refusals, 10U)), kSlowestRetry));
  step.out = false;
  ++step.refusals;
  step.refused_at = ledger_.next_id();
  step.error = std::move(error);
  rows_.update(step);
}

void Queue::take_back_unanswered(Step step) {
  step.out = false;
  step.maybe_done = true;
  rows_.update(step);
}

void Queue::postpone(Step step) {
  step.out = false;
  step.due = due_in(kPostponement);
  rows_.update(step);
}

void Queue::hasten(Step step) {
  if (std::exchange(step.due, kNotDue) != kNotDue) rows_.update(step);
}

std::optional<Step> Queue::latest_near(std::string_view path) {
  return rows_.find<Step>(rows_.latest_step_near(path, std::numeric_limits<int64_t>::max()));
}

std::optional<Step> Queue::blocker_of(const Step& step) {
  std::optional<Step> at = step;
  while (at && !at->blocked()) at = rows_.find<Step>(at->gate);
  return at;
}

Lane Queue::lane_for(uint64_t size_bytes) {
  return size_bytes > kLargeContentBytes ? Lane::large : Lane::small;
}

Id Queue::gate_of(const Step& step) {
  Id gate = rows_.latest_step_near(step.path, step.id);
  if (!step.source.empty()) gate = std::max(gate, rows_.latest_step_near(step.source, step.id));
  if (step.node != 0) gate = std::max(gate, rows_.latest_step_of(step.node, step.id));
  return gate;
}

void Queue::regate_behind(Id gate) {
  constexpr size_t kPage = 256;
  for (size_t found = kPage; found == kPage;) {
    const std::vector<Step> page = rows_.steps_gated_by(gate, kPage);
    for (const Step& behind : page) rows_.set_gate(behind, gate_of(behind));
    found = page.size();
  }
}

}  // namespace penstock::spool
