#include "direct/direct_outbox.h"

#include <unistd.h>

#include <chrono>

namespace penstock::direct {
namespace {

using spool::OperationKind;
using spool::Outcome;

constexpr Duration kPostponement = std::chrono::seconds(1);
constexpr Duration kLongestWindUp = std::chrono::milliseconds(500);

}  // namespace

DirectOutbox::Lane& DirectOutbox::lane_of(const spool::Operation& operation) {
  const bool is_large =
      operation.kind == OperationKind::batch ||
      (operation.kind == OperationKind::file && operation.size_bytes > spool::kLargeContentBytes);
  return is_large ? large_ : small_;
}

void DirectOutbox::notify() {
  if (listener_) listener_();
}

std::unique_ptr<PostedOperation> DirectOutbox::post(spool::Operation operation, spool::Content content) {
  static const User kOwn{::geteuid(), ::getegid()};
  operation.user = kOwn;
  operation.attributes.uid = kOwn.uid;
  operation.attributes.gid = kOwn.gid;
  operation.progress = std::make_shared<spool::Progress>();
  const auto state = std::make_shared<State>(State{std::move(operation), std::move(content)});
  auto posted = std::make_unique<PostedOperation>(*this, state);

  const Lock lock(mutex_);
  state->operation.id = ++last_id_;
  has_given_up_ |= state->operation.kind == OperationKind::drop;
  lane_of(state->operation).waiting.emplace(last_id_, state);
  notify();
  return posted;
}

uint64_t DirectOutbox::await_more_than(uint64_t seen, Duration longest) {
  const Instant deadline = steady_time() + longest;
  const Lock lock(mutex_);
  // It has no timer of its own: whoever waits has what was postponed looked at again.
  if (has_postponed_ && longest > Duration()) notify();
  while (ended_ <= seen && steady_time() < deadline) has_ended_.wait_until(mutex_, deadline);
  return ended_;
}

void DirectOutbox::wind_up() {
  const Instant deadline = steady_time() + kLongestWindUp;
  {
    const Lock lock(mutex_);
    if (!has_given_up_ || !is_connected_) return;
    while (!(small_.out.empty() && large_.out.empty()) && has_ended_.wait_until(mutex_, deadline)) {
    }
  }
  // Its answer shows that all before it has arrived.
  std::ignore = post({.kind = OperationKind::compare})->collect(deadline - steady_time());
}

void DirectOutbox::meet(const spool::Peer& peer) {
  const Lock lock(mutex_);
  obsolete_peer_.reset();
  if (peer.capabilities.has(Capability::compare)) return;
  obsolete_peer_ = {
      EPROTONOSUPPORT,
      fmt::format("the receiver at {} is of an older release, which serves only mounts. Upgrade it.",
                  peer.address)};
}

void DirectOutbox::set_listener(std::function<void()> listener) {
  const Lock lock(mutex_);
  listener_ = std::move(listener);
}

bool DirectOutbox::wants_link() {
  const Lock lock(mutex_);
  return !(small_.waiting.empty() && small_.out.empty() && large_.waiting.empty() && large_.out.empty());
}

void DirectOutbox::set_peer_state(spool::PeerState state, std::string cause) {
  const Lock lock(mutex_);
  is_connected_ = state == spool::PeerState::connected;
  if (state == spool::PeerState::refusing) refuse_waiting({ECONNREFUSED, std::move(cause)});
}

void DirectOutbox::refuse_waiting(const Error& cause) {
  for (Lane* const lane : {&small_, &large_}) {
    for (const auto& [id, state] : std::exchange(lane->waiting, {}))
      end(*state, {Outcome::Kind::refused, cause});
  }
}

void DirectOutbox::end(State& state, Outcome outcome) {
  state.outcome = std::move(outcome);
  state.content = {};
  ++ended_;
  has_ended_.notify_all();
}

std::vector<spool::Operation> DirectOutbox::take() {
  const Lock lock(mutex_);
  std::vector<spool::Operation> taken;
  if (!is_connected_) return taken;
  if (obsolete_peer_) refuse_waiting(*obsolete_peer_);
  const Instant now = steady_time();
  for (Lane* const lane : {&small_, &large_}) {
    for (auto next = lane->waiting.begin();
         next != lane->waiting.end() && lane->out.size() < lane->most_out;) {
      const auto current = next++;
      if (current->second->not_before > now) continue;
      taken.push_back(current->second->operation);
      lane->out.insert(lane->waiting.extract(current));
    }
  }
  return taken;
}

Result<spool::Content> DirectOutbox::open(const spool::Operation& operation) {
  const Lock lock(mutex_);
  return lane_of(operation).out.at(operation.id)->content;
}

void DirectOutbox::finish(spool::Id operation, Outcome outcome) {
  const Lock lock(mutex_);
  Lane& lane = small_.out.contains(operation) ? small_ : large_;
  auto entry = lane.out.extract(operation);
  State& state = *entry.mapped();
  const bool is_postponed = outcome.kind == Outcome::Kind::postponed;
  if (state.operation.progress->cancelled || (outcome.kind != Outcome::Kind::interrupted && !is_postponed)) {
    end(state, std::move(outcome));
  } else {
    state.operation.attempted |= !is_postponed;
    if (is_postponed) state.not_before = steady_time() + kPostponement;
    has_postponed_ |= is_postponed;
    lane.waiting.insert(std::move(entry));
  }
  if (!lane.waiting.empty()) notify();
}

PostedOperation::~PostedOperation() {
  const Lock lock(owner_.mutex_);
  DirectOutbox::Lane& lane = owner_.lane_of(state_->operation);
  lane.waiting.erase(state_->operation.id);
  if (!lane.out.contains(state_->operation.id)) return;
  progress_->cancelled = true;
  owner_.has_given_up_ = true;
  owner_.notify();
}

Result<std::optional<Outcome>> PostedOperation::collect(Duration longest) {
  const Instant deadline = steady_time() + longest;
  Lock lock(owner_.mutex_);
  while (!state_->outcome && steady_time() < deadline) {
    const uint64_t seen = owner_.ended_;
    lock.unlock();
    owner_.await_more_than(seen, deadline - steady_time());
    lock.lock();
  }
  std::optional<Outcome> outcome = std::exchange(state_->outcome, std::nullopt);
  if (outcome && outcome->kind != Outcome::Kind::done) return fail(std::move(outcome->error));
  return outcome;
}

}  // namespace penstock::direct
