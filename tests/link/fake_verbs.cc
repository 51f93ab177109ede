#include "fake_verbs.h"

#include <algorithm>

#include "fake_verbs_state.h"

namespace penstock::testing {
namespace fake {
namespace {

link::rdma::Verbs all_calls() {
  link::rdma::Verbs verbs;
  verbs.event_type_str = ibv_event_type_str;
  install_cm_calls(verbs);
  install_queue_calls(verbs);
  verbs.get_devices = [](int* count) {
    const auto held = lock();
    if (count != nullptr) *count = fabric->device() != nullptr ? 1 : 0;
    return new ibv_context*(fabric->device());
  };
  verbs.free_devices = [](ibv_context** list) { delete list; };
  verbs.query_device = [](ibv_context* /*device*/, ibv_device_attr* out) {
    *out = {.phys_port_cnt = 2};
    return 0;
  };
  // Only port 2 has a cable.
  verbs.query_port = [](ibv_context* /*device*/, uint8_t port, ibv_port_attr* out) {
    const auto held = lock();
    if (fabric->call_fails()) return EINVAL;
    *out = {.state = port == 2 && !fabric->behaviour.port_down ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
            .active_mtu = IBV_MTU_4096,
            .max_msg_sz = port == 2 ? fabric->behaviour.max_message_bytes : 0,
            .link_layer = IBV_LINK_LAYER_ETHERNET};
    return 0;
  };
  verbs.get_async_event = [](ibv_context* device, ibv_async_event* out) {
    const auto held = lock();
    const std::optional<ibv_async_event> event = static_cast<Device*>(device)->events.pop();
    if (!event) return -1;
    *out = *event;
    ++fabric->unacknowledged_async;
    return 0;
  };
  verbs.ack_async_event = [](ibv_async_event* /*event*/) {
    const auto held = lock();
    --fabric->unacknowledged_async;
    fabric->changed.notify_all();
  };
  return verbs;
}

void notify_all_on_device(rdma_cm_event_type type) {
  for (Id* const id : fabric->ids) {
    if (id->verbs == fabric->device()) notify_id(*id, type);
  }
}

}  // namespace
}  // namespace fake

using fake::fabric;

FakeFabric::FakeFabric() {
  CHECK(fabric == nullptr);
  fabric = new fake::Fabric;
  add_device();
}

FakeFabric::~FakeFabric() {
  EXPECT_EQ(fabric->objects, 0U) << "verbs objects have leaked";
  delete std::exchange(fabric, nullptr);
}

const link::rdma::Verbs& FakeFabric::verbs() {
  static const link::rdma::Verbs verbs = fake::all_calls();
  return verbs;
}

void FakeFabric::change(const std::function<void(Behaviour&)>& edit) {
  const auto held = fake::lock();
  edit(fabric->behaviour);
  fabric->devices.back().identity.transport_type = fabric->behaviour.lacks_rdma_cm ? IBV_TRANSPORT_UNSPECIFIED
                                                   : fabric->behaviour.iwarp       ? IBV_TRANSPORT_IWARP
                                                                                   : IBV_TRANSPORT_IB;
  fabric->changed.notify_all();
  for (fake::Pair* const pair : fabric->pairs) fake::transmit(*pair);
}

FakeFabric::Behaviour FakeFabric::behaviour() const {
  const auto held = fake::lock();
  return fabric->behaviour;
}

void FakeFabric::fail_sends(int status, uint32_t vendor_code) {
  const auto held = fake::lock();
  for (fake::Pair* const pair : fabric->pairs) {
    if (!pair->sends.empty()) fake::fail_first_send(*pair, static_cast<ibv_wc_status>(status), vendor_code);
  }
}

void FakeFabric::break_queue_pairs() {
  const auto held = fake::lock();
  for (fake::Pair* const pair : fabric->pairs) {
    fabric->device()->events.push({{.qp = pair}, IBV_EVENT_QP_FATAL});
    fake::flush(*pair);
  }
}

void FakeFabric::remove_device() {
  const auto held = fake::lock();
  fake::notify_all_on_device(RDMA_CM_EVENT_DEVICE_REMOVAL);
  for (fake::Pair* const pair : fabric->pairs) pair->broken = true;
  for (fake::Id* const id : fabric->ids) id->peer = nullptr;
  fabric->device()->removed = true;
}

void FakeFabric::add_device() {
  const auto held = fake::lock();
  fake::Device& device = fabric->devices.emplace_back();
  device.device = &device.identity;
  device.async_fd = device.events.bell.get();
  fake::install_queue_calls(device.ops);
}

void FakeFabric::change_address() {
  const auto held = fake::lock();
  fake::notify_all_on_device(RDMA_CM_EVENT_ADDR_CHANGE);
}

void FakeFabric::forge_next_request(std::string private_data) {
  const auto held = fake::lock();
  fabric->forged_request = std::move(private_data);
}

size_t FakeFabric::objects() const {
  const auto held = fake::lock();
  return fabric->objects;
}

size_t FakeFabric::queue_pairs() const {
  const auto held = fake::lock();
  return fabric->pairs.size();
}

size_t FakeFabric::half_established() const {
  const auto held = fake::lock();
  return std::ranges::count(fabric->ids, true, &fake::Id::awaits_notify);
}

size_t FakeFabric::blocked_calls() const {
  const auto held = fake::lock();
  return fabric->blocked_calls;
}

size_t FakeFabric::largest_message_bytes() const {
  const auto held = fake::lock();
  return fabric->largest_message_bytes;
}

int FakeFabric::traffic_class() const {
  const auto held = fake::lock();
  return fabric->traffic_class;
}

}  // namespace penstock::testing
