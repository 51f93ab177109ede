// The fake device's connection manager. Every address but FakeFabric::kNoDeviceHost belongs to the device.

#include <arpa/inet.h>

#include <algorithm>

#include "fake_verbs_state.h"

namespace penstock::testing::fake {
namespace {

constexpr size_t kRequestDataBytes = 56;
constexpr size_t kAcceptDataBytes = 196;
constexpr size_t kRejectDataBytes = 148;
constexpr int kNobodyListens = 8;
constexpr int kTurnedDown = 28;

auto& mailbox(const rdma_cm_id& id) { return static_cast<EventChannel*>(id.channel)->events; }

int refuse_call(int code) {
  errno = code;
  return -1;
}

std::string padded(const void* data, size_t bytes, size_t limit) {
  EXPECT_LE(bytes, limit) << "too much private data";
  std::string text(static_cast<const char*>(data), bytes);
  if (!fabric->behaviour.iwarp) text.resize(limit);
  return text;
}

void check_parameters(const Id& id, const rdma_conn_param* parameters) {
  CHECK(parameters != nullptr);
  EXPECT_TRUE(parameters->retry_count > 0 && parameters->retry_count < 7 && parameters->rnr_retry_count < 7);
  EXPECT_TRUE(parameters->initiator_depth == 0 && parameters->responder_resources == 0);
  EXPECT_TRUE(id.has_ack_timeout);
  EXPECT_FALSE(static_cast<Pair*>(id.qp)->receives.empty() && !static_cast<Pair*>(id.qp)->broken)
      << "data may arrive before a buffer is posted";
}

void block_while(std::unique_lock<std::mutex>& held, const bool& blocks) {
  EXPECT_NE(std::this_thread::get_id(), fabric->test_thread) << "this can block the event loop";
  const size_t count = blocks ? 1 : 0;
  fabric->blocked_calls += count;
  fabric->changed.wait(held, [&] { return !blocks; });
  fabric->blocked_calls -= count;
}

bool is_loopback(const sockaddr* address) {
  return reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr ==
         ::inet_addr(FakeFabric::kLoopbackHost);
}

void place_on_device(Id& id) {
  id.verbs = fabric->device();
  id.port_num = 2;  // Not the one that careless code assumes.
}

void hang_up(Id& id, std::string data = {}) {
  Id* const peer = std::exchange(id.peer, nullptr);
  if (peer == nullptr) return;
  peer->peer = nullptr;
  if (fabric->behaviour.blackhole) return;
  const int reason = fabric->behaviour.iwarp ? -ECONNRESET : kTurnedDown;
  notify_id(*peer, id.connected ? RDMA_CM_EVENT_DISCONNECTED : RDMA_CM_EVENT_REJECTED,
            id.connected ? 0 : reason, std::move(data));
}

void release_id(Id* id) {
  EXPECT_TRUE(id->unacknowledged == 0 && std::ranges::count(fabric->pairs, id, &Pair::id) == 0);
  hang_up(*id);
  std::vector<Id*> unseen;
  mailbox(*id).remove_if([&](const std::unique_ptr<Event>& event) {
    if (event->listen_id == id) unseen.push_back(static_cast<Id*>(event->id));
    return event->id == id || event->listen_id == id;
  });
  for (Id* const request : unseen) release_id(request);
  fabric->ids.erase(id);
  fabric->destroy(id);
}

int bind_id(rdma_cm_id* raw, sockaddr* address) {
  const auto held = lock();
  if (fabric->call_fails()) return -1;
  sockaddr_in local = *reinterpret_cast<sockaddr_in*>(address);
  EXPECT_FALSE(is_loopback(address)) << "this would listen on every adapter";
  const bool wildcard = local.sin_addr.s_addr == INADDR_ANY;
  if (!wildcard &&
      (fabric->device() == nullptr || local.sin_addr.s_addr == ::inet_addr(FakeFabric::kNoDeviceHost))) {
    return refuse_call(ENODEV);
  }
  if (local.sin_port == 0) local.sin_port = htons(fabric->next_port++);
  for (const Id* const other : fabric->ids) {
    if (other->listening && other->route.addr.src_sin.sin_port == local.sin_port)
      return refuse_call(EADDRINUSE);
  }
  raw->route.addr.src_sin = local;
  if (!wildcard) place_on_device(*static_cast<Id*>(raw));
  return 0;
}

int resolve_address(rdma_cm_id* raw, sockaddr* /*source*/, sockaddr* peer, int /*timeout_ms*/) {
  const auto held = lock();
  if (fabric->call_fails()) return -1;
  auto& id = *static_cast<Id*>(raw);
  id.route.addr.src_sin = id.route.addr.dst_sin = *reinterpret_cast<sockaddr_in*>(peer);
  id.route.addr.src_sin.sin_port = htons(fabric->next_port++);
  if (fabric->device() == nullptr ||
      id.route.addr.dst_sin.sin_addr.s_addr == ::inet_addr(FakeFabric::kNoDeviceHost)) {
    notify_id(id, RDMA_CM_EVENT_ADDR_ERROR, -ENODEV);
  } else {
    place_on_device(id);
    notify_id(id, RDMA_CM_EVENT_ADDR_RESOLVED);
  }
  return 0;
}

int connect_id(rdma_cm_id* raw, rdma_conn_param* parameters) {
  auto held = lock();
  block_while(held, fabric->behaviour.connect_blocks);
  auto& id = *static_cast<Id*>(raw);
  check_parameters(id, parameters);
  if (fabric->call_fails()) return -1;
  if (fabric->behaviour.blackhole || id.verbs != fabric->device()) return 0;
  if (fabric->behaviour.lost_requests > 0) {
    --fabric->behaviour.lost_requests;
    return 0;
  }
  if (const int status = fabric->behaviour.kernel_rejects_with) {
    notify_id(id, RDMA_CM_EVENT_REJECTED, status, std::string(kRejectDataBytes, '\0'));
    return 0;
  }
  const auto listener = std::ranges::find_if(fabric->ids, [&](const Id* other) {
    return other->listening && other->route.addr.src_sin.sin_port == id.route.addr.dst_sin.sin_port;
  });
  if (listener == fabric->ids.end()) {
    if (fabric->behaviour.iwarp) flush(*static_cast<Pair*>(id.qp));
    notify_id(id, RDMA_CM_EVENT_REJECTED, fabric->behaviour.iwarp ? -ECONNREFUSED : kNobodyListens);
    return 0;
  }
  Id* const request = fabric->create<Id>();
  if (request == nullptr) return -1;
  request->channel = (*listener)->channel;
  request->route.addr.src_sin = id.route.addr.dst_sin;
  request->route.addr.dst_sin = id.route.addr.src_sin;
  request->passive = true;
  request->peer = &id;
  id.peer = request;
  place_on_device(*request);
  notify_id(*request, RDMA_CM_EVENT_CONNECT_REQUEST, 0,
            std::exchange(fabric->forged_request, std::nullopt)
                .value_or(padded(parameters->private_data, parameters->private_data_len, kRequestDataBytes)));
  mailbox(*request).items.back()->listen_id = *listener;
  fabric->ids.insert(request);
  return 0;
}

int accept_id(rdma_cm_id* raw, rdma_conn_param* parameters) {
  const auto held = lock();
  auto& id = *static_cast<Id*>(raw);
  check_parameters(id, parameters);
  if (fabric->call_fails()) return -1;
  if (id.peer == nullptr) return refuse_call(EINVAL);
  id.connected = id.peer->connected = true;
  notify_id(*id.peer, RDMA_CM_EVENT_ESTABLISHED, 0,
            padded(parameters->private_data, parameters->private_data_len, kAcceptDataBytes));
  id.awaits_notify = fabric->behaviour.loses_last_handshake_packet;
  if (!id.awaits_notify) notify_id(id, RDMA_CM_EVENT_ESTABLISHED);
  return 0;
}

int migrate(rdma_cm_id* id, rdma_event_channel* channel) {
  const auto held = lock();
  if (fabric->call_fails()) return -1;
  auto& old_mailbox = mailbox(*id);
  id->channel = channel;
  for (std::unique_ptr<Event>& event : old_mailbox.items) {
    if (event->id == id) mailbox(*id).push(std::move(event));
  }
  old_mailbox.remove_if([](const std::unique_ptr<Event>& event) { return event == nullptr; });
  return 0;
}

void install_id_calls(link::rdma::Verbs& verbs) {
  verbs.create_event_channel = []() -> rdma_event_channel* {
    const auto held = lock();
    errno = ENODEV;
    auto* const channel = fabric->device() != nullptr ? fabric->create<EventChannel>() : nullptr;
    if (channel != nullptr) channel->fd = channel->events.bell.get();
    return channel;
  };
  verbs.destroy_event_channel = [](rdma_event_channel* channel) {
    const auto held = lock();
    EXPECT_EQ(std::ranges::count(fabric->ids, channel, &Id::channel), 0);
    fabric->destroy(static_cast<EventChannel*>(channel));
  };
  verbs.get_cm_event = [](rdma_event_channel* channel, rdma_cm_event** out) {
    const auto held = lock();
    auto event = static_cast<EventChannel*>(channel)->events.pop();
    if (!event) return -1;
    *out = event->release();
    ++static_cast<Id*>((*out)->id)->unacknowledged;
    return 0;
  };
  verbs.ack_cm_event = [](rdma_cm_event* raw) {
    const auto held = lock();
    const std::unique_ptr<Event> event(static_cast<Event*>(raw));
    --static_cast<Id*>(event->id)->unacknowledged;
    std::ranges::fill(event->data, '?');
    return 0;
  };
  verbs.create_id = [](rdma_event_channel* channel, rdma_cm_id** out, void*, rdma_port_space) {
    const auto held = lock();
    Id* const id = fabric->create<Id>();
    if (id == nullptr) return -1;
    id->channel = channel;
    fabric->ids.insert(id);
    *out = id;
    return 0;
  };
  verbs.destroy_id = [](rdma_cm_id* id) {
    const auto held = lock();
    release_id(static_cast<Id*>(id));
    return 0;
  };
  verbs.set_option = [](rdma_cm_id* id, int /*level*/, int option, void* value, size_t bytes) {
    const auto held = lock();
    EXPECT_EQ(bytes, 1U);
    if (option == RDMA_OPTION_ID_ACK_TIMEOUT) static_cast<Id*>(id)->has_ack_timeout = true;
    if (option == RDMA_OPTION_ID_TOS) fabric->traffic_class = *static_cast<uint8_t*>(value);
    return 0;
  };
}

}  // namespace

void notify_id(Id& id, rdma_cm_event_type type, int status, std::string data) {
  auto event = std::make_unique<Event>();
  event->id = &id;
  event->event = type;
  event->status = status;
  event->data = std::move(data);
  event->param.conn.private_data = event->data.empty() ? nullptr : event->data.data();
  event->param.conn.private_data_len = static_cast<uint8_t>(event->data.size());
  mailbox(id).push(std::move(event));
}

void install_cm_calls(link::rdma::Verbs& verbs) {
  install_id_calls(verbs);
  verbs.is_loopback = [](const link::SocketAddress& address) { return is_loopback(address.get()); };
  verbs.migrate_id = migrate;
  verbs.bind_addr = bind_id;
  verbs.resolve_addr = resolve_address;
  verbs.connect = connect_id;
  verbs.accept = accept_id;
  verbs.listen = [](rdma_cm_id* id, int /*backlog*/) {
    const auto held = lock();
    if (fabric->call_fails()) return -1;
    static_cast<Id*>(id)->listening = true;
    return 0;
  };
  verbs.resolve_route = [](rdma_cm_id* id, int /*timeout_ms*/) {
    auto held = lock();
    block_while(held, fabric->behaviour.route_blocks);
    EXPECT_TRUE(static_cast<Id*>(id)->has_ack_timeout) << "on RoCE the timeout is part of the route";
    if (fabric->call_fails()) return -1;
    notify_id(*static_cast<Id*>(id), RDMA_CM_EVENT_ROUTE_RESOLVED);
    return 0;
  };
  verbs.reject = [](rdma_cm_id* id, const void* data, uint8_t bytes) {
    const auto held = lock();
    hang_up(*static_cast<Id*>(id), padded(data, bytes, kRejectDataBytes));
    return 0;
  };
  verbs.notify = [](rdma_cm_id* raw, ibv_event_type /*event*/) {
    const auto held = lock();
    auto& id = *static_cast<Id*>(raw);
    if (!std::exchange(id.awaits_notify, false)) return refuse_call(EISCONN);
    notify_id(id, RDMA_CM_EVENT_ESTABLISHED);
    return 0;
  };
  verbs.disconnect = [](rdma_cm_id* raw) {
    const auto held = lock();
    auto& id = *static_cast<Id*>(raw);
    if (!id.connected) return refuse_call(EINVAL);
    if (!fabric->behaviour.iwarp) flush(*static_cast<Pair*>(id.qp));
    hang_up(id);
    return 0;
  };
}

}  // namespace penstock::testing::fake
