#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "base/mutex.h"
#include "spool/api/outbox.h"
#include "spool/ledger/alarm.h"
#include "spool/ledger/spool_lock.h"

namespace penstock::spool {

/// What the sender last said of its link.
struct PeerReport {
  PeerState state = PeerState::absent;
  std::string cause;
  uint64_t as_of_retry = 0;  ///< The count of retries then.
  Peer peer;                 ///< The one that is connected, or was last.
};

/// How the sender is, and what it is asked to do besides sending steps. Thread-safe.
class SenderState {
 public:
  SenderState(Alarm& dispatcher_alarm, bool paused) : alarm_(dispatcher_alarm), paused_(paused) {}

  const PeerReport& report() const REQUIRES(spool_lock) { return report_; }
  void set_report(PeerReport report) REQUIRES(spool_lock);
  bool is_refused() const REQUIRES(spool_lock) { return report_.state == PeerState::refusing; }
  /// Whether the peer has refused us, or has been out of reach, since `retry` was asked for.
  bool is_refused_since(uint64_t retry) const REQUIRES(spool_lock);
  bool is_unreachable_since(uint64_t retry) const REQUIRES(spool_lock);

  bool is_connected() const REQUIRES(spool_lock) { return report_.state == PeerState::connected; }
  /// Whether the last attempt to reach the peer has failed, or its export does not answer.
  bool is_failing() const REQUIRES(spool_lock) { return !report_.cause.empty(); }
  /// Whether the peer is connected and has Capability::blocks.
  bool takes_blocks() const REQUIRES(spool_lock) {
    return is_connected() && report_.peer.capabilities.has(Capability::blocks);
  }

  bool is_paused() const { return paused_; }
  void set_paused(bool paused) REQUIRES(spool_lock);
  /// Changes whenever any of the above does.
  uint64_t revision() const REQUIRES(spool_lock) { return revision_; }

  /// See Outbox::retries(). Returns the new count.
  uint64_t ask_to_retry();
  uint64_t retries() const { return retries_; }

  /// Has the sender notified at the end of a round that begins now.
  void post_news();
  bool take_news() { return has_news_.exchange(false); }
  /// See Outbox::set_listener().
  void notify() EXCLUDES(listener_mutex_);
  void set_listener(std::function<void()> listener) EXCLUDES(listener_mutex_);

 private:
  Alarm& alarm_;
  PeerReport report_ GUARDED_BY(spool_lock);
  uint64_t revision_ GUARDED_BY(spool_lock) = 0;
  std::atomic<bool> paused_;
  std::atomic<uint64_t> retries_ = 0;
  std::atomic<bool> has_news_ = false;
  Mutex listener_mutex_;
  std::function<void()> listener_ GUARDED_BY(listener_mutex_);
};

}  // namespace penstock::spool
