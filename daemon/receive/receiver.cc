#include "receive/receiver.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <list>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "base/buffer_pool.h"
#include "base/clock.h"
#include "base/event_loop.h"
#include "base/numa.h"
#include "base/result.h"
#include "base/thread_pool.h"
#include "base/wakeup.h"
#include "disk/engine.h"
#include "disk/isolated_engine.h"
#include "link/adapters.h"
#include "link/endpoint.h"
#include "link/key.h"
#include "link/link.h"
#include "link/settings.h"
#include "receive/export.h"
#include "receive/group_sync_budget.h"
#include "receive/link_context.h"
#include "receive/options.h"
#include "receive/receiver_id.h"
#include "receive/served_link.h"
#include "receive/stats.h"
#include "receive/status.h"

namespace penstock::receive {
namespace {

using namespace std::chrono_literals;

/// How often links are considered for yielding while senders wait, and otherwise.
constexpr Duration kContendedInterval = 10ms;
constexpr Duration kCalmInterval = 3s;
/// Without io_uring each write takes a thread. This is the largest window.
constexpr size_t kMostPlainWrites = 256;

/// Admits links to exports, and shares the windows among their senders.
class Server final : public Receiver, private link::Listener::Handler {
 public:
  Server(EventLoop& loop, link::Endpoint& endpoint, Options options)
      : endpoint_(endpoint),
        options_(std::move(options)),
        services_{loop, endpoint.send_pool(), stats_, options_.direct_io, options_.exports.size() > 1},
        buffer_returned_(loop,
                         [this] {
                           for (ServedLink& served : links_) served.on_buffer();
                         }),
        review_timer_(loop, [this] { review(); }),
        share_timer_(loop, [this] { share(); }) {}

  ~Server() override {
    services_.send_pool.on_return({});
    listener_.reset();
    for (ServedLink& served : links_) served.end({link::closed::kByPeer, "stopping"});
    // The work that is out refers to the links, and they to the exports.
    for (const std::unique_ptr<Export>& destination : exports_) destination->stop();
    links_.clear();
  }

  Result<> listen() {
    for (size_t index = 0; index < options_.exports.size(); ++index) TRY(add_export(index));
    if (options_.dirty_bytes) services_.dirty_bytes = options_.dirty_bytes;
    services_.receiver_id = TRY(derive_receiver_id(options_));
    services_.has_workers = endpoint_.settings().workers > 1;
    if (services_.has_several_exports) {
      const size_t buffers = endpoint_.receive_pool().count();
      services_.lendable_buffers = buffers - buffers / options_.link.links;  // All but one window.
    }
    listener_ = TRY(endpoint_.listen(options_.listen, *this));
    port_ = listener_->port();
    services_.send_pool.on_return([this] { buffer_returned_.ring(); });
    share();
    return {};
  }

  uint16_t port() const override { return port_; }

  ReceiverStatus status() const override {
    ReceiverStatus status = stats_.snapshot();
    status.link = endpoint_.counters();
    status.workers = endpoint_.settings().workers;
    status.numa_nodes = endpoint_.settings().numa_nodes;
    status.buffers = services_.send_pool.count();
    status.free_buffers = services_.send_pool.available();
    return status;
  }

  void set_keys(std::vector<link::Key> keys) override {
    services_.loop.post(
        [&endpoint = endpoint_, alive = std::weak_ptr(alive_), keys = std::move(keys)]() mutable {
          if (!alive.expired()) endpoint.set_keys(std::move(keys));
        });
  }

  Result<> acknowledge() override {
    for (const std::unique_ptr<Export>& destination : exports_) {
      if (!TRY(destination->mount_record().acknowledge())) continue;
      services_.loop.post([&destination, alive = std::weak_ptr(alive_)] {
        if (!alive.expired()) destination->look_again();
      });
    }
    return {};
  }

 private:
  Result<> add_export(size_t index) {
    disk::EngineSettings settings{.method = options_.disk,
                                  .depth = std::min(endpoint_.receive_pool().count(), kMostPlainWrites),
                                  .rings = endpoint_.settings().workers,
                                  .numa_nodes = endpoint_.settings().numa_nodes};
    // Each registration counts against the locked-memory limit anew, so only the first export gets any.
    if (index == 0) settings.pools = {&endpoint_.receive_pool(), &endpoint_.send_pool()};
    std::unique_ptr<disk::Engine> engine = TRY(disk::create_isolated_engine(services_.loop, settings));
    if (index == 0) stats_.update([&](ReceiverStatus& status) { status.disk = engine->info(); });
    exports_.push_back(TRY(Export::create(services_.loop, options_, index, stats_, std::move(engine))));
    exports_.back()->on_stall([this] { review_timer_.start(0s); });
    return {};
  }

  void on_link(std::unique_ptr<link::Link> link) override {
    links_.emplace_back(services_, options_.exports, std::move(link), [this] { review_timer_.start(0s); });
  }

  void on_waiting() override { share_timer_.start(0s); }

  static bool is_same_spool(const ServedLink& one, const ServedLink& other) {
    return one.hello() && other.hello() && !one.hello()->probe && !other.hello()->probe &&
           one.hello()->writer_id == other.hello()->writer_id;
  }

  /// A link replaces the earlier ones of its spool, and is admitted once their disk operations are over.
  void review() {
    links_.remove_if([](const ServedLink& served) { return served.state() == ServedLink::State::over; });
    for (ServedLink& served : links_) {
      if (served.state() != ServedLink::State::waiting) continue;
      bool is_earlier = true;
      bool must_wait = false;
      size_t draining = 0;
      for (ServedLink& other : links_) {
        if (&other == &served) {
          is_earlier = false;
        } else if (is_same_spool(served, other)) {
          must_wait = true;
          (is_earlier ? other : served).end({ECONNRESET, "a new link from the same spool replaces it"});
        } else if (other.state() == ServedLink::State::draining &&
                   other.export_index() == served.export_index()) {
          ++draining;
        }
      }
      // Otherwise peers that come and go faster than the disk could pile up work without end.
      if (!must_wait && draining <= options_.link.links) served.admit(*exports_[served.export_index()]);
    }
    for (ServedLink& served : links_) {
      if (served.hello()) served.mention_stall(*exports_[served.export_index()]);
    }
  }

  bool is_held_up(const ServedLink& served) const {
    return served.hello() && served.is_held_up_by(*exports_[served.export_index()]);
  }

  /// A link cannot yield while it waits for a stalled export. If no other link is left to take turns with
  /// those in line, who may want another export, one is closed. Its sender will replay what went unanswered.
  void free_a_window() {
    ServedLink* newest = nullptr;
    for (ServedLink& served : links_) {
      if (served.state() == ServedLink::State::draining || served.state() == ServedLink::State::over)
        continue;
      if (!is_held_up(served)) return;
      newest = &served;
    }
    if (newest != nullptr) newest->dismiss();
  }

  /// Asks one link to yield for each sender that waits.
  void share() {
    const size_t waiting = listener_->waiting();
    stats_.update([&](ReceiverStatus& status) {
      status.waiting_senders = waiting;
      status.rdma_problem = listener_->rdma_problem();
    });
    share_timer_.start(waiting > 0 ? kContendedInterval : kCalmInterval);
    if (waiting == 0) return;
    if (services_.has_several_exports) free_a_window();
    // In a long line the turns get shorter, so that a whole round takes about three time slices.
    const auto divisor =
        static_cast<int64_t>((waiting + 3 * options_.link.links - 1) / (3 * options_.link.links));
    const Duration slice = options_.time_slice / std::min<int64_t>(divisor, 10);
    size_t leaving = std::ranges::count_if(links_, [this](const ServedLink& served) {
      return served.is_yielding() && served.state() == ServedLink::State::serving && !is_held_up(served);
    });
    for (ServedLink& served : links_) {
      served.mention_line();
      if (leaving >= waiting || is_held_up(served) || !served.should_yield(slice)) continue;
      served.ask_to_yield();
      ++leaving;
    }
  }

  link::Endpoint& endpoint_;
  const Options options_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  Stats stats_;
  Services services_;
  Wakeup buffer_returned_;
  Timer review_timer_;
  Timer share_timer_;
  std::vector<std::unique_ptr<Export>> exports_;
  std::list<ServedLink> links_;  ///< Oldest first.
  std::unique_ptr<link::Listener> listener_;
  uint16_t port_ = 0;
};

/// A Server with its own loop, endpoint and thread.
class ThreadedServer final : public Receiver {
 public:
  Result<> launch(Options options) {
    loop_ = TRY(EventLoop::create());
    options.link.numa_nodes = link::numa_nodes_listening_at(options.listen);
    endpoint_ = TRY(link::create_endpoint(*loop_, options.link, link::Role::receiving, options.keys));
    server_ = TRY(attach(*loop_, *endpoint_, std::move(options)));
    thread_ = std::thread([this] {
      name_this_thread("receive");
      run_on(endpoint_->settings().numa_nodes);
      loop_->run();
      // The kernel cancels the io_uring requests of a thread that ends, so they are collected here.
      server_.reset();
      endpoint_.reset();
    });
    return {};
  }

  ~ThreadedServer() override {
    if (!thread_.joinable()) return;
    loop_->stop();
    thread_.join();
  }

  uint16_t port() const override { return server_->port(); }
  ReceiverStatus status() const override { return server_->status(); }
  void set_keys(std::vector<link::Key> keys) override { server_->set_keys(std::move(keys)); }
  Result<> acknowledge() override { return server_->acknowledge(); }

 private:
  std::unique_ptr<EventLoop> loop_;
  std::unique_ptr<link::Endpoint> endpoint_;
  std::unique_ptr<Receiver> server_;
  std::thread thread_;
};

}  // namespace

Result<std::unique_ptr<Receiver>> Receiver::attach(EventLoop& loop, link::Endpoint& endpoint,
                                                   Options options) {
  auto server = std::make_unique<Server>(loop, endpoint, std::move(options));
  TRY(server->listen());
  return server;
}

Result<std::unique_ptr<Receiver>> Receiver::start(Options options) {
  if (!options.dirty_bytes) options.dirty_bytes = [] { return read_dirty_bytes(); };
  auto server = std::make_unique<ThreadedServer>();
  TRY(server->launch(std::move(options)));
  return server;
}

}  // namespace penstock::receive
