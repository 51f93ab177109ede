#include "link/rdma/ports.h"

#include <poll.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "link/rdma/carrier.h"
#include "link/rdma/cm_id.h"
#include "link/rdma/errors.h"

namespace penstock::link {
namespace rdma {
namespace {

constexpr int kResolveTimeoutMs = 3000;

std::string_view state_name(ibv_port_state state) {
  switch (state) {
    case IBV_PORT_ACTIVE:
      return "active";
    case IBV_PORT_INIT:
    case IBV_PORT_ARMED:
      return "waiting for a subnet manager";
    default:
      return "down";
  }
}

Result<RdmaPort> describe_port(const Verbs& verbs, ibv_context* device, uint8_t number) {
  ibv_port_attr port{};
  if (const int code = verbs.query_port(device, number, &port)) return call_failure("query a port", code);
  const ibv_transport_type type = device->device->transport_type;
  if (type != IBV_TRANSPORT_IB && type != IBV_TRANSPORT_IWARP) {
    return RdmaPort{.device = device->device->name,
                    .port = number,
                    .state = "of no use without reliable connections and rdma_cm",
                    .fabric = "another fabric, such as EFA"};
  }
  const char* const fabric = type == IBV_TRANSPORT_IWARP                  ? "iWARP"
                             : port.link_layer == IBV_LINK_LAYER_ETHERNET ? "RoCE"
                                                                          : "InfiniBand";
  return RdmaPort{.device = device->device->name,
                  .port = number,
                  .active = port.state == IBV_PORT_ACTIVE,
                  .state = std::string(state_name(port.state)),
                  .fabric = fabric,
                  .max_message_bytes = port.max_msg_sz,
                  .mtu_bytes = mtu_of(*device, port)};
}

/// The outcome for the first of the host's addresses that has a port, or else for its first.
template <class Find>
Result<RdmaPort> first_port(const Address& address, const Find& find) {
  std::optional<Error> first_error;
  for (const SocketAddress& resolved : TRY(resolve(address))) {
    Result<RdmaPort> port = find(resolved);
    if (port) return port;
    if (!first_error) first_error = std::move(port.error());
  }
  return fail(std::move(*first_error));
}

}  // namespace

size_t mtu_of(const ibv_context& device, const ibv_port_attr& port) {
  if (device.device->transport_type != IBV_TRANSPORT_IB || port.active_mtu < IBV_MTU_256) return 0;
  return size_t{256} << (port.active_mtu - IBV_MTU_256);
}

Result<std::vector<RdmaPort>> ports(const Verbs& verbs) {
  if (!verbs.absence.empty()) return no_library(verbs.absence);
  int count = 0;
  const Owned<ibv_context*, void> devices(verbs.get_devices(&count), verbs.free_devices);
  std::vector<RdmaPort> found;
  for (ibv_context* const device : std::span(devices.get(), devices ? count : 0)) {
    ibv_device_attr attributes{};
    if (const int code = verbs.query_device(device, &attributes)) return call_failure("query a device", code);
    for (int number = 1; number <= attributes.phys_port_cnt; ++number) {
      found.push_back(TRY(describe_port(verbs, device, static_cast<uint8_t>(number))));
    }
  }
  if (found.empty()) return no_device();
  return found;
}

Result<RdmaPort> port_for_listening(const Verbs& verbs, const Address& address) {
  return first_port(address, [&](SocketAddress local) -> Result<RdmaPort> {
    CmId id = TRY(CmId::create(verbs));
    local.set_port(0);  // The daemon may be listening already.
    TRY(id.bind(local));
    if (id->verbs != nullptr) return describe_port(verbs, id->verbs, id->port_num);
    const std::vector<RdmaPort> all = TRY(ports(verbs));
    const auto active = std::ranges::find(all, true, &RdmaPort::active);
    return active != all.end() ? *active : all.front();
  });
}

Result<RdmaPort> port_for_dialing(const Verbs& verbs, const Address& peer) {
  return first_port(peer, [&](const SocketAddress& remote) -> Result<RdmaPort> {
    CmId id = TRY(CmId::create(verbs));
    TRY(id.resolve(remote, kResolveTimeoutMs));
    pollfd readable{.fd = id.fd(), .events = POLLIN};
    ::poll(&readable, 1, 2 * kResolveTimeoutMs);
    const std::optional<CmEvent> event = TRY(id.next_event());
    if (!event) return fail(connection_error(RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT));
    if (event->type != RDMA_CM_EVENT_ADDR_RESOLVED) return fail(connection_error(event->type, event->status));
    return describe_port(verbs, id->verbs, id->port_num);
  });
}

}  // namespace rdma

Result<std::vector<RdmaPort>> rdma_ports() { return rdma::ports(rdma::system_verbs()); }

Result<RdmaPort> rdma_port_for_listening(const Address& address) {
  return rdma::port_for_listening(rdma::system_verbs(), address);
}

Result<RdmaPort> rdma_port_for_dialing(const Address& peer) {
  return rdma::port_for_dialing(rdma::system_verbs(), peer);
}

}  // namespace penstock::link
