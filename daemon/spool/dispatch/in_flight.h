#pragma once

#include <map>
#include <memory>
#include <set>

#include "spool/api/outbox.h"
#include "spool/ledger/records.h"

namespace penstock::spool {

/// A step that somebody waits for: a fetch, a verification or a put. It ends with its first answer.
struct RemoteCall {
  Id step = 0;
  Content content;
  std::shared_ptr<Progress> progress = std::make_shared<Progress>();
  /// Set once the step has left the queue and that is durable.
  std::optional<Outcome> outcome;
};

/// What is known, and not stored, about the sender and its work. Use it under the spool's lock.
struct InFlight {
  struct Out {
    Lane lane = Lane::small;
    std::shared_ptr<Progress> progress;
  };

  std::map<Id, Out> out;
  std::map<Id, std::shared_ptr<RemoteCall>> errands;
  uint64_t finished = 0;

  PeerState peer = PeerState::absent;
  std::string peer_cause;
  /// Of the peer that is connected, or was last.
  Peer met;
  /// The value of `retries` when the sender last reported on the peer.
  uint64_t peer_as_of_retry = 0;
  std::atomic<uint64_t> retries = 0;
  std::atomic<bool> paused = false;

  /// Why steps have lately been postponed: when each cause was last seen, by user and cause.
  std::map<std::pair<uint32_t, std::string>, Instant> delays;
  static constexpr Duration kDelayLifetime = std::chrono::seconds(3);

  /// The steps that were postponed, and have not been picked since.
  std::set<Id> postponed;

  void note_delay(Id step, uint32_t uid, const std::string& cause) {
    constexpr size_t kMostDelays = 16;
    const Instant now = steady_time();
    std::erase_if(delays, [&](const auto& delay) { return now - delay.second > kDelayLifetime; });
    if (delays.empty()) postponed.clear();  // What is left has been withdrawn.
    postponed.insert(step);
    if (delays.size() < kMostDelays || delays.contains({uid, cause})) delays[{uid, cause}] = now;
  }

  /// Asks the sender to give up a step, if it has it.
  void cancel(Id step) {
    const auto found = out.find(step);
    if (found != out.end()) found->second.progress->cancelled = has_news = true;
  }
  bool has_news = false;

  /// A number that changes whenever delivery gets anywhere.
  uint64_t activity() const {
    uint64_t sum = finished;
    for (const auto& [step, work] : out) sum += work.progress->done_bytes;
    return sum;
  }

  /// Whether the peer has refused us since `retry` was asked for.
  bool refused_since(uint64_t retry) const {
    return peer == PeerState::refusing && peer_as_of_retry >= retry;
  }
};

}  // namespace penstock::spool
