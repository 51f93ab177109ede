#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/event_loop.h"
#include "base/mutex.h"
#include "base/result.h"
#include "base/task.h"
#include "disk/engine.h"
#include "link/endpoint.h"
#include "link/key.h"
#include "link/link.h"
#include "send/scheduler.h"
#include "send/sender.h"
#include "send/standbys.h"
#include "spool/api/outbox.h"
#include "wire/messages.h"

namespace penstock::send {

/// A Sender on the caller's loop. It keeps a link for as long as its scheduler needs one, and tells the
/// outbox how the peer is.
class Connection final : public Sender, private link::Dialer::Handler, private link::Link::Handler {
 public:
  Connection(EventLoop& loop, link::Endpoint& endpoint, std::unique_ptr<disk::Engine> engine, Options options,
             spool::Outbox& outbox);
  ~Connection() override;

  SenderStatus status() const override;
  void set_rate_limit(uint64_t bytes_per_second) override;
  void set_keys(std::vector<link::Key> keys) override;
  void disconnect(Task on_done) override;
  void connect_to(Options target) override;

  /// As Scheduler::stop().
  bool stop();

 private:
  enum class State { idle, dialing, awaiting_welcome, connected, disconnected };

  void on_link(std::unique_ptr<link::Link> link) override;
  void on_dial_failed(Error cause) override;
  void on_ways_changed() override;
  void on_message(link::Message message) override;
  void on_credit() override;
  void on_closed(Error cause) override;

  /// Runs `task` on the loop, unless this object is gone by then. Thread-safe.
  void post(Task task);
  void refresh();
  void dial_if_idle();
  void on_moved();
  void on_welcome(const Result<wire::Welcome>& welcome);
  void on_refusal(const Error& cause);
  void meet(const wire::Welcome& welcome);
  void on_stall(const wire::Stall& stall);
  void on_timeout();
  Duration fallback_lifetime() const;
  void leave_fallback();
  void fail_over(const std::string& standby);
  void publish_addresses();
  void drop_link();
  void hang_up();
  void lose_link(const Error& cause, bool refused);
  void report(spool::PeerState state, const std::string& problem);
  bool has_work() { return scheduler_.has_operations() || outbox_.wants_link(); }

  EventLoop& loop_;
  link::Endpoint& endpoint_;
  Options options_;
  spool::Outbox& outbox_;
  std::string peer_;  ///< The address at which the latest link began.
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  std::atomic<bool> refresh_posted_ = false;
  mutable Mutex mutex_;
  SenderStatus status_ GUARDED_BY(mutex_);  ///< Without its totals.

  State state_ = State::idle;
  std::string receiver_id_;         ///< Of the latest welcome.
  std::set<std::string> refusing_;  ///< The addresses that have refused this mount since then.
  bool hello_sent_ = false;
  bool has_broken_ = false;
  uint64_t retries_ = 0;
  Timer timeout_;      ///< For patience with a welcome, and then for idleness.
  int fallbacks_ = 0;  ///< Times that RDMA was tried again in vain.
  Timer fallback_timer_;
  Timer look_again_;  ///< While idle, for the addresses that are failing.
  std::unique_ptr<link::Dialer> dialer_;
  std::unique_ptr<link::Link> link_;
  Scheduler scheduler_;
  Standbys standbys_;
};

}  // namespace penstock::send
