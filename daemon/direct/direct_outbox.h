#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"
#include "spool/api/outbox.h"

namespace penstock::direct {

class PostedOperation;

/// The outbox of a sender that has no spool. It keeps nothing but the operations that somebody is waiting
/// for, hands each out until it has an answer, and leaves their order to those who post them. Thread-safe.
class DirectOutbox final : public spool::Outbox {
 public:
  explicit DirectOutbox(std::string writer_id) : writer_id_(std::move(writer_id)) {}

  /// As this process's user.
  std::unique_ptr<PostedOperation> post(spool::Operation operation, spool::Content content = {})
      EXCLUDES(mutex_);
  /// Returns how many have ended so far, once that is more than `seen` or `longest` has passed.
  uint64_t await_more_than(uint64_t seen, Duration longest) EXCLUDES(mutex_);
  /// If any were given up or dropped, it allows the receiver a moment to hear of that and remove their
  /// temporaries.
  void wind_up() EXCLUDES(mutex_);

  std::string spool_id() const override { return writer_id_; }
  spool::Writer writer(const std::string& /*address*/) override { return {.id = writer_id_}; }
  void meet(const spool::Peer& peer) override EXCLUDES(mutex_);
  // There is one address, and so no standby to tell from another.
  spool::Peer last_peer() override { return {}; }
  std::string known_storage() override { return ""; }
  void set_known_storage(std::string /*text*/) override {}
  void set_listener(std::function<void()> listener) override EXCLUDES(mutex_);
  bool wants_link() override EXCLUDES(mutex_);
  bool paused() override { return false; }
  uint64_t retries() override { return 0; }
  void set_peer_state(spool::PeerState state, std::string cause) override EXCLUDES(mutex_);
  std::vector<spool::Operation> take() override EXCLUDES(mutex_);
  Result<spool::Content> open(const spool::Operation& operation) override EXCLUDES(mutex_);
  void finish(spool::Id operation, spool::Outcome outcome) override EXCLUDES(mutex_);

 private:
  friend class PostedOperation;

  struct State {
    spool::Operation operation;
    spool::Content content;
    Instant not_before;
    std::optional<spool::Outcome> outcome;
  };
  using ById = std::map<spool::Id, std::shared_ptr<State>>;

  struct Lane {
    size_t most_out = 0;
    ById waiting;
    ById out;
  };

  Lane& lane_of(const spool::Operation& operation) REQUIRES(mutex_);
  void end(State& state, spool::Outcome outcome) REQUIRES(mutex_);
  void refuse_waiting(const Error& cause) REQUIRES(mutex_);
  void notify() REQUIRES(mutex_);

  const std::string writer_id_;
  Mutex mutex_;
  Condition has_ended_;
  Lane small_ GUARDED_BY(mutex_){spool::kMaxOperationsOut / 4 * 3};
  Lane large_ GUARDED_BY(mutex_){spool::kMaxLargeOperationsOut};
  spool::Id last_id_ GUARDED_BY(mutex_) = 0;
  uint64_t ended_ GUARDED_BY(mutex_) = 0;
  bool is_connected_ GUARDED_BY(mutex_) = false;
  bool has_given_up_ GUARDED_BY(mutex_) = false;
  bool has_postponed_ GUARDED_BY(mutex_) = false;
  std::optional<Error> obsolete_peer_ GUARDED_BY(mutex_);
  std::function<void()> listener_ GUARDED_BY(mutex_);
};

/// One of those. Destroying it gives it up. Use it from one thread.
class PostedOperation {
 public:
  PostedOperation(DirectOutbox& owner, std::shared_ptr<DirectOutbox::State> state)
      : owner_(owner), state_(std::move(state)) {}
  PostedOperation(const PostedOperation&) = delete;
  PostedOperation& operator=(const PostedOperation&) = delete;
  ~PostedOperation();

  /// Its outcome, once, if that has come within `longest`. Any but `done` is an error.
  Result<std::optional<spool::Outcome>> collect(Duration longest = {});
  uint64_t done_bytes() const { return progress_->done_bytes; }

 private:
  DirectOutbox& owner_;
  const std::shared_ptr<DirectOutbox::State> state_;
  const std::shared_ptr<spool::Progress> progress_ = state_->operation.progress;
};

}  // namespace penstock::direct
