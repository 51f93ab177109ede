#include "link/rdma/connection.h"

#include <sys/epoll.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "base/buffer_pool.h"
#include "base/clock.h"
#include "base/event_loop.h"
#include "base/fd.h"
#include "link/rdma/errors.h"

namespace penstock::link::rdma {
namespace {

/// 4.096 us * 2^18, about a second for each try. Much shorter ones have corrupted data on Soft-RoCE.
constexpr uint8_t kAckTimeout = 18;
/// Not 7, which Soft-RoCE takes to mean for ever.
constexpr uint8_t kRetries = 6;
/// Credits make sure that a buffer is posted, and iWARP has no such retry anyway.
constexpr uint8_t kReceiverNotReadyRetries = 0;

/// The private data of a request, an acceptance and a rejection: a head, for its magic and version.
const std::array<std::byte, kHeadBytes>& own_head() {
  static const auto head = encode(Head{.kind = FrameKind::handshake, .record_bytes = 1});
  return head;
}

/// With no READ resources, in either direction.
rdma_conn_param connection_parameters() {
  return {.private_data = own_head().data(),
          .private_data_len = kHeadBytes,
          .flow_control = 1,
          .retry_count = kRetries,
          .rnr_retry_count = kReceiverNotReadyRetries};
}

class Connection final : public Channel {
 public:
  Connection(Host& host, CmId id, const SocketAddress& peer)
      : host_(host),
        verbs_(host.verbs()),
        loop_(&host.context().loop),
        objects_(std::make_shared<Objects>(std::move(id))),
        id_(objects_->id),
        pair_(objects_->pair),
        peer_(peer) {}

  ~Connection() override {
    stop_watching();
    async_events_.reset();
    host_.tear_down(std::move(objects_));
  }

  Result<> connect() {
    dialing_ = true;
    TRY(watch_id());
    return id_.resolve(peer_, timeout_ms());
  }

  Result<> accept(Bytes private_data) {
    Result<> accepted = try_accept(private_data);
    if (!accepted) reject(verbs_, id_.get());
    return accepted;
  }

  void leave_loop() override { stop_watching(); }
  void join_loop(EventLoop& loop) override {
    loop_ = &loop;
    check(watch_id());
    if (!failed()) check(watch_completions());
  }

  void expect_handshake() override { post({}); }
  void open() override {
    if (!failed()) check(pair_->open());
  }
  void post(Buffer buffer) override {
    if (!failed()) check(pair_->post_receive(std::move(buffer)));
  }
  void send(OutgoingFrame frame) override {
    if (!failed()) check(pair_->send(std::move(frame)));
  }

  size_t max_frame_bytes() const override { return pair_->max_frame_bytes(); }
  size_t mtu_bytes() const override { return pair_ ? pair_->mtu_bytes() : 0; }
  Transport transport() const override { return Transport::rdma; }
  std::string peer_address() const override { return to_string(peer_); }

 private:
  int timeout_ms() const {
    const Duration timeout = host_.context().settings.timeouts.connect;
    return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(timeout).count());
  }

  void check(Result<> result) {
    if (result) return;
    stop_watching();
    fail_with(std::move(result.error()));
  }

  void stop_watching() {
    id_watch_.reset();
    completion_watch_.reset();
  }

  Result<> watch_id() {
    id_watch_ = TRY(Watch::create(*loop_, id_.fd(), EPOLLIN, [this](uint32_t) { check(read_event()); }));
    return {};
  }

  Result<> watch_completions() {
    completion_watch_ = TRY(Watch::create(*loop_, pair_->fd(), EPOLLIN, [this](uint32_t) { check(poll()); }));
    return {};
  }

  /// Makes `call` off the loop. Events wait meanwhile, so that only one thread uses the id.
  template <class Call, class Explain>
  Result<> call_slowly(Call call, Explain explain) {
    id_watch_.reset();
    return host_.slow_calls().start([call, objects = objects_] { return call(objects->id.get()); },
                                    [this, explain, alive = std::weak_ptr(alive_)](int code) {
                                      if (alive.expired() || failed()) return;
                                      check(code == 0 ? watch_id() : explain(code));
                                    });
  }

  Result<> resolve_route() {
    set_options();
    return call_slowly(
        [&verbs = verbs_, ms = timeout_ms()](rdma_cm_id* id) { return verbs.resolve_route(id, ms); },
        [](int code) { return fail(connection_error(RDMA_CM_EVENT_ROUTE_ERROR, -code)); });
  }

  Result<> request_connection() {
    TRY(create_queue_pair());
    return call_slowly(
        [&verbs = verbs_](rdma_cm_id* id) {
          rdma_conn_param parameters = connection_parameters();
          return verbs.connect(id, &parameters);
        },
        [](int code) {
          // On iWARP the call itself makes the TCP connection.
          if (code == ECONNREFUSED) return fail(connection_error(RDMA_CM_EVENT_REJECTED, -code));
          return call_failure("connect", code);
        });
  }

  /// Before the route is resolved or the request accepted, since both feed into the path. A device that has
  /// no use for an option, as on iWARP, may refuse it.
  void set_options() {
    uint8_t ack_timeout = kAckTimeout;
    verbs_.set_option(id_.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &ack_timeout,
                      sizeof ack_timeout);
    id_.set_traffic_class(host_.context().settings.traffic_class);
  }

  /// With room for the first frame, which may arrive before the connection is reported as established.
  Result<> create_queue_pair() {
    async_events_ = TRY(host_.async_events(id_->verbs));
    pair_ = TRY(QueuePair::create(verbs_, id_.get(), TRY(host_.device(id_->verbs)), host_.context()));
    TRY(watch_completions());
    return pair_->post_receive({});
  }

  Result<> try_accept(Bytes private_data) {
    TRY(decode_head(private_data));
    set_options();
    TRY(watch_id());
    TRY(create_queue_pair());
    rdma_conn_param parameters = connection_parameters();
    if (verbs_.accept(id_.get(), &parameters) != 0) return call_failure("accept a connection", errno);
    return {};
  }

  Result<> read_event() {
    const std::optional<CmEvent> event = TRY(id_.next_event());
    if (!event) return {};
    switch (event->type) {
      case RDMA_CM_EVENT_ADDR_RESOLVED:
        return resolve_route();
      case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return request_connection();
      case RDMA_CM_EVENT_ESTABLISHED:
        if (flushed_) return fail(*flushed_);
        if (dialing_) TRY(decode_head(bytes_of(event->private_data)));
        establish();
        return {};
      case RDMA_CM_EVENT_REJECTED:
        if (auto head = decode_head(bytes_of(event->private_data));
            head || head.error().code == closed::kVersion) {
          return fail(head ? rejection_by_peer() : std::move(head.error()));
        }
        break;
      case RDMA_CM_EVENT_DISCONNECTED:
        // What the peer said last comes first. Flushes that follow say less than this event does.
        std::ignore = poll();
        break;
      default:
        break;
    }
    return fail(connection_error(event->type, event->status));
  }

  void establish() {
    if (!std::exchange(established_, true) && dialing_) handler().on_connected();
  }

  Result<> poll() {
    Result<> polled = pair_->poll([this](IncomingFrame frame) {
      // The peer's last handshake packet is late or lost; this stands in for it.
      if (!established_ && !dialing_) verbs_.notify(id_.get(), IBV_EVENT_COMM_EST);
      establish();
      if (!failed()) handler().on_frame(std::move(frame));
    });
    if (polled) return {};
    // On iWARP a refusal flushes the queues too. The event that comes with it tells more.
    if (dialing_ && !established_) {
      completion_watch_.reset();
      flushed_ = polled.error();
      return {};
    }
    async_events_->read();  // When the adapter breaks a queue pair itself, the completions are mere flushes.
    if (const char* const fault = pair_->fault()) polled.error().message += fmt::format(", after: {}", fault);
    return polled;
  }

  Host& host_;
  const Verbs& verbs_;
  EventLoop* loop_;
  std::shared_ptr<Objects> objects_;
  CmId& id_;
  std::unique_ptr<QueuePair>& pair_;
  const SocketAddress peer_;
  bool dialing_ = false;
  bool established_ = false;
  std::optional<Error> flushed_;  ///< Before it was established.
  std::shared_ptr<AsyncEvents> async_events_;
  std::unique_ptr<Watch> id_watch_;
  std::unique_ptr<Watch> completion_watch_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace

void reject(const Verbs& verbs, rdma_cm_id* request) { verbs.reject(request, own_head().data(), kHeadBytes); }

Result<std::unique_ptr<Channel>> connect_channel(Host& host, CmId id, const SocketAddress& peer) {
  auto connection = std::make_unique<Connection>(host, std::move(id), peer);
  TRY(connection->connect());
  return connection;
}

Result<std::unique_ptr<Channel>> accept_channel(Host& host, CmEvent request) {
  const SocketAddress peer(rdma_get_peer_addr(request.request.get()));
  auto connection =
      std::make_unique<Connection>(host, TRY(CmId::adopt(host.verbs(), std::move(request.request))), peer);
  TRY(connection->accept(bytes_of(request.private_data)));
  return connection;
}

}  // namespace penstock::link::rdma
