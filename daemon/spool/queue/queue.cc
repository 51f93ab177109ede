#include "spool/queue/queue.h"

#include <algorithm>
#include <vector>

#include "spool/api/outbox.h"
#include "spool/names/hidden_names.h"
#include "spool/queue/conflicts.h"

namespace penstock::spool {
namespace {

constexpr Duration kFirstRetry = std::chrono::seconds(1);
constexpr Duration kSlowestRetry = std::chrono::seconds(60);
constexpr Duration kPostponement = std::chrono::milliseconds(500);
/// `mkdir d; cp MILLION_FILES d` in an outage leaves a million steps behind one.
constexpr size_t kMostMovingUpAtOnce = 32;

void unblock(Step& step) {
  step.refusals = 0;
  step.refused_at = 0;
  step.error = {0, ""};
}

}  // namespace

void Queue::append(Transaction& tx, Step& step) {
  step.id = tx.next_id();
  unblock(step);
  if (step.change_id == 0) step.change_id = step.id;
  if (step.changed_ns == 0) step.changed_ns = tx.now_ns();
  step.decided_ns = step.changed_ns;
  if (step.is_barrier() && step.ticket == 0) step.ticket = step.id;
  find_place(tx, step);
  tx.steps.insert(step, {});
  // `echo x > d/f; penstock wait & mv d e`: f has not arrived while it lies under a hidden name.
  for (const Id name : hidden_names_in(step.path)) {
    std::optional<Step> reveal = tx.steps.reveal_of(name);
    if (!reveal || reveal->change_id <= step.change_id) continue;
    reveal->change_id = step.change_id;
    tx.steps.update(*reveal, {});
  }
}

void Queue::find_place(Transaction& tx, Step& step) {
  step.waits_for = find_conflict(tx, step);
  if (step.gate == Gate::parked) step.gate = Gate::closed;
}

void Queue::erase(Transaction& tx, Id id) {
  tx.steps.erase(id, {});
  if (move_up(tx, id, kMostMovingUpAtOnce)) tx.steps.add_vacancy(id, {});
}

bool Queue::fill_vacancy(Transaction& tx, size_t most) {
  const Id gone = tx.steps.first_vacancy();
  if (gone == 0) return false;
  if (!move_up(tx, gone, most)) tx.steps.erase_vacancy(gone, {});
  return true;
}

bool Queue::move_up(Transaction& tx, Id behind, size_t most) {
  std::vector<Step> steps = tx.steps.waiting_for(behind, 0, most);
  for (Step& step : steps) find_place(tx, step);
  for (const Step& step : steps) tx.steps.update(step, {});
  return steps.size() == most;
}

void Queue::rewrite(Transaction& tx, Step step) {
  unblock(step);
  step.decided_ns = step.changed_ns;
  if (step.is_barrier() && step.ticket == 0) step.ticket = tx.next_id();
  find_place(tx, step);
  tx.steps.update(step, {});
  move_up(tx, step.id, INT64_MAX);
}

void Queue::make_removal(Transaction& tx, const Step& step, const std::string& path,
                         RemoteOwnership ownership, Due due) {
  std::vector<DirectoryOwner> owners = step.directory_owners;
  std::erase_if(owners,
                [&](const DirectoryOwner& owner) { return owner.of_source != (path == step.source); });
  for (DirectoryOwner& owner : owners) owner.of_source = false;
  rewrite(tx, {.id = step.id,
               .kind = OperationKind::remove,
               .path = path,
               .attributes = step.attributes,
               .user = step.user,
               .replaces = ownership,
               .change_id = step.change_id,
               .changed_ns = step.changed_ns,
               .due = due,
               .reach_bytes = 0,
               .directory_owners = std::move(owners),
               .gate = Gate::removal});
}

void Queue::renew_upload(Transaction& tx, Step step, const Node& node) {
  const Version sealed = tx.versions.get(node.sealed);
  step.version = sealed.id;
  step.size_bytes = sealed.size_bytes;
  step.lane = lane_for(sealed.size_bytes);
  step.attributes = node.attributes;
  step.user = {node.attributes.uid, node.attributes.gid};
  step.is_also_roots = node.is_work_of(0);
  step.reach_bytes = sealed.reach.up_to_bytes;
  // After `>>` it is as outdated as what it goes on from. Only a version that began empty has its blob's id.
  if (sealed.blob == sealed.id) step.decided_ns = tx.now_ns();
  tx.steps.update(step, {});
}

void Queue::set_replaces(Transaction& tx, Step step, RemoteOwnership ownership) {
  step.replaces = ownership;
  tx.steps.update(step, {});
}

void Queue::overrule(Transaction& tx, Step step) {
  step.reach_bytes.reset();
  step.decided_ns = tx.now_ns();
  step.due = 0;
  tx.steps.update(step, {});
}

void Queue::set_fate(Transaction& tx, Step step, Fate fate) {
  step.fate = fate;
  tx.steps.update(step, {});
}

void Queue::set_gate(Transaction& tx, Step step, Gate gate, Id ticket) {
  if (step.gate == Gate::parked) step.waits_for = 0;
  if (step.is_barrier() && step.is_blocked()) {
    unblock(step);
    step.due = 0;
  }
  step.gate = gate;
  step.ticket = ticket;
  tx.steps.update(step, {});
}

void Queue::park(Transaction& tx, Step step, Id awaited) {
  unblock(step);
  step.gate = Gate::parked;
  step.waits_for = awaited;
  tx.steps.update(step, {});
}

void Queue::defer(Transaction& tx, Step step, Duration delay) {
  unblock(step);
  step.due = tx.due_in(delay);
  tx.steps.update(step, {});
}

void Queue::retry_barriers(Transaction& tx) {
  for (const Step& step : tx.steps.blocked_barriers()) hasten(tx, step.id);
}

void Queue::set_in_flight(Transaction& tx, Step step, bool in_flight) {
  step.in_flight = in_flight;
  tx.steps.update(step, {});
}

void Queue::block(Transaction& tx, Step step, Error error) {
  step.due = tx.due_in(std::min<Duration>(kFirstRetry * (1 << std::min(step.refusals, 10U)), kSlowestRetry));
  step.in_flight = false;
  ++step.refusals;
  step.refused_at = tx.next_id();
  step.error = std::move(error);
  tx.steps.update(step, {});
  // What they parked for may have gone meanwhile, though this was in front of it.
  for (const Step& barrier : tx.steps.parked_on(step.id)) set_gate(tx, barrier, Gate::closed, barrier.ticket);
}

void Queue::take_back_unanswered(Transaction& tx, Step step) {
  step.in_flight = false;
  step.maybe_done = true;
  tx.steps.update(step, {});
}

void Queue::postpone(Transaction& tx, Step step) {
  step.in_flight = false;
  step.due = tx.due_in(kPostponement);
  tx.steps.update(step, {});
}

void Queue::hasten(Transaction& tx, Id id) {
  Step step = tx.steps.get(id);
  step.due = 0;
  tx.steps.update(step, {});
}

Lane Queue::lane_for(uint64_t size_bytes) {
  return size_bytes > kLargeContentBytes ? Lane::large : Lane::small;
}

bool is_being_sent(Transaction& tx, const Version& version) {
  const std::optional<Step> first = tx.steps.first_change_of(version.node);
  return first && first->in_flight && first->kind == OperationKind::file && first->version == version.id;
}

bool Blockers::are_any(Transaction& tx) {
  if (!are_any_) are_any_ = tx.steps.any_blocked();
  return *are_any_;
}

std::optional<Step> Blockers::of(Transaction& tx, const Step& step) {
  if (step.is_blocked()) return step;
  if (step.waits_for == 0 || !are_any(tx)) return std::nullopt;
  std::vector<Id> way;
  Id at = step.waits_for;
  while (at != 0) {
    if (const auto known = found_.find(at); known != found_.end()) {
      at = known->second;
      break;
    }
    const std::optional<Step> earlier = tx.steps.find(at);
    if (earlier && earlier->is_blocked()) break;
    way.push_back(at);
    at = earlier ? earlier->waits_for : 0;
  }
  for (const Id passed : way) found_.emplace(passed, at);
  return tx.steps.find(at);
}

std::optional<Step> Blockers::of_node(Transaction& tx, Id node) {
  if (!are_any(tx)) return std::nullopt;
  for (const Step& step : tx.steps.changes_of(node)) {
    if (std::optional<Step> blocker = of(tx, step)) return blocker;
  }
  return std::nullopt;
}

}  // namespace penstock::spool
