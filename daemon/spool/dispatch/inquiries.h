#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "base/runtime.h"
#include "spool/api/call.h"
#include "spool/api/options.h"
#include "spool/api/outbox.h"
#include "spool/dispatch/sender_state.h"
#include "spool/ledger/ids.h"

namespace penstock::spool {

class Inquiry;

/// The operations that only read the destination, for somebody who is waiting. They pass the queue and the
/// dispatcher by, so no sync of the ledger delays them, and are sent again when a link breaks. Thread-safe;
/// it has a lock of its own, which the sender's loop takes too.
class Inquiries {
 public:
  Inquiries(const Options& options, const Runtime& runtime, Ids& ids, SenderState& sender)
      : options_(options), runtime_(runtime), ids_(ids), sender_(sender) {}

  std::unique_ptr<Inquiry> post(Operation operation, Content content = {}) EXCLUDES(mutex_);

  /// Of the receiver that is connected, if one is.
  std::optional<bool> allows_deleting() EXCLUDES(mutex_);
  /// Why the latest receiver does not let the mount show the destination, with the remedy. Empty if it does.
  std::string problem() const EXCLUDES(mutex_);

  // For the mailbox.
  void set_report(const PeerReport& report) EXCLUDES(mutex_);
  bool wants_link() EXCLUDES(mutex_);
  std::vector<Operation> take() EXCLUDES(mutex_);
  /// These two give nothing for an operation of another kind.
  std::optional<Content> content_of(Id operation) EXCLUDES(mutex_);
  bool finish(Id operation, Outcome& outcome) EXCLUDES(mutex_);

 private:
  friend class Inquiry;

  struct State {
    Operation operation;
    Content content;
    Instant posted;
    int damaged_arrivals = 0;
    uint64_t retry = 0;  ///< The attempt to reach a failing peer that it waits for.
    std::optional<Outcome> outcome;
    std::function<void()> wake;
  };
  using SharedState = std::shared_ptr<State>;

  std::string refusal() const REQUIRES(mutex_);
  std::string refusal_of(const Operation& operation) const REQUIRES(mutex_);
  Result<> check_answer_may_come(State& state) REQUIRES(mutex_);
  bool is_worth_retrying(State& state) REQUIRES(mutex_);

  const Options& options_;
  const Runtime& runtime_;
  Ids& ids_;
  SenderState& sender_;

  mutable Mutex mutex_;
  Condition news_;
  PeerReport report_ GUARDED_BY(mutex_);
  bool has_met_peer_ GUARDED_BY(mutex_) = false;
  std::deque<SharedState> waiting_ GUARDED_BY(mutex_);
  std::map<Id, SharedState> out_ GUARDED_BY(mutex_);
  /// Since then a look has been out, and nothing at all has been answered.
  std::optional<Instant> silent_since_ GUARDED_BY(mutex_);
  // The latest attempt to reach a failing peer.
  uint64_t retry_ GUARDED_BY(mutex_) = 0;
  Instant retried_at_ GUARDED_BY(mutex_);
  bool are_retries_slow_ GUARDED_BY(mutex_) = false;
};

/// One of those. Destroying it gives it up. Use it from one thread at a time, and without the spool's lock.
class Inquiry {
 public:
  Inquiry(Inquiries& owner, Inquiries::SharedState state) : owner_(owner), state_(std::move(state)) {}
  Inquiry(const Inquiry&) = delete;
  Inquiry& operator=(const Inquiry&) = delete;
  ~Inquiry();

  /// The receiver's answer, once. Fails with EHOSTDOWN and the cause if the peer is down or its export cannot
  /// be browsed, and otherwise as CallWaiter::pause() does. A peer that is merely slow is waited for.
  Result<Outcome> await(Call& call);
  /// The same, whatever becomes of the peer. Nothing if `deadline`, which is by steady_time(), comes first.
  std::optional<Outcome> await_until(Instant deadline);

 private:
  Inquiries& owner_;
  const Inquiries::SharedState state_;
};

}  // namespace penstock::spool
