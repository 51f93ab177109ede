#pragma once

#include <deque>
#include <map>
#include <set>

#include "spool/api/outbox.h"

namespace penstock::testing {

/// An outbox that hands out what a test puts in, once, and records the outcomes. For one thread.
class FakeOutbox final : public spool::Outbox {
 public:
  explicit FakeOutbox(char id) : id_(16, id) {}

  spool::Id add(spool::Operation operation, spool::Content content = {}) {
    if (!operation.progress) operation.progress = std::make_shared<spool::Progress>();
    outcomes.erase(operation.id);
    contents_[operation.id] = std::move(content);
    const spool::Id id = ready_.emplace_back(std::move(operation)).id;
    notify();
    return id;
  }
  void notify() const {
    if (listener_) listener_();
  }
  size_t out() const { return out_.size(); }

  std::map<spool::Id, spool::Outcome> outcomes;
  spool::PeerState peer = spool::PeerState::absent;
  std::string peer_cause;
  std::string refusal;  ///< The last one.
  size_t peer_reports = 0;
  bool is_paused = false;
  uint64_t retry_count = 0;

  std::string spool_id() const override { return id_; }
  spool::Writer writer(const std::string& /*address*/) override { return {.id = id_}; }
  void meet(const spool::Peer& /*peer*/) override {}
  spool::Peer last_peer() override { return {}; }
  std::string known_storage() override { return ""; }
  void set_known_storage(std::string /*text*/) override {}
  void set_listener(std::function<void()> listener) override { listener_ = std::move(listener); }
  bool wants_link() override { return !ready_.empty() || !out_.empty(); }
  bool paused() override { return is_paused; }
  uint64_t retries() override { return retry_count; }
  Result<spool::Content> open(const spool::Operation& operation) override {
    return contents_.at(operation.id);
  }

  void set_peer_state(spool::PeerState state, std::string cause) override {
    peer = state;
    if (state == spool::PeerState::refusing) refusal = cause;
    peer_cause = std::move(cause);
    ++peer_reports;
  }

  std::vector<spool::Operation> take() override {
    std::vector<spool::Operation> taken;
    while (peer == spool::PeerState::connected && !ready_.empty() && out_.size() < spool::kMaxOperationsOut) {
      out_.insert(ready_.front().id);
      taken.push_back(std::move(ready_.front()));
      ready_.pop_front();
    }
    return taken;
  }

  void finish(spool::Id operation, spool::Outcome outcome) override {
    CHECK(out_.erase(operation) == 1);
    contents_.erase(operation);
    outcomes[operation] = std::move(outcome);
    notify();
  }

 private:
  const std::string id_;
  std::function<void()> listener_;
  std::deque<spool::Operation> ready_;
  std::set<spool::Id> out_;
  std::map<spool::Id, spool::Content> contents_;
};

}  // namespace penstock::testing
