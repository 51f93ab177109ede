#include "link/rdma/cm_id.h"

#include <utility>

#include "link/rdma/errors.h"

namespace penstock::link::rdma {

Result<> set_nonblocking(int fd) {
  const int flags = ::fcntl(fd, F_GETFL);
  if (flags < 0 || ::fcntl(fd, F_SETFL, flags | O_NONBLOCK) != 0)
    return call_failure("wait for events", errno);
  return {};
}

Result<> CmId::open_channel() {
  channel_ = {verbs_->create_event_channel(), verbs_->destroy_event_channel};
  if (channel_) return set_nonblocking(fd());
  if (errno == EMFILE || errno == ENFILE || errno == ENOMEM) return call_failure("open a channel", errno);
  return no_device();
}

Result<CmId> CmId::create(const Verbs& verbs) {
  if (!verbs.absence.empty()) return no_library(verbs.absence);
  CmId id(verbs);
  TRY(id.open_channel());
  rdma_cm_id* made = nullptr;
  if (verbs.create_id(id.channel_.get(), &made, nullptr, RDMA_PS_TCP) != 0) {
    return call_failure("create an endpoint", errno);
  }
  id.id_ = {made, verbs.destroy_id};
  return id;
}

Result<CmId> CmId::adopt(const Verbs& verbs, Owned<rdma_cm_id> request) {
  CmId id(verbs);
  id.id_ = std::move(request);
  TRY(id.open_channel());
  if (verbs.migrate_id(id.get(), id.channel_.get()) != 0) return call_failure("take a connection", errno);
  return id;
}

Result<std::optional<CmEvent>> CmId::next_event() {
  rdma_cm_event* raw = nullptr;
  if (verbs_->get_cm_event(channel_.get(), &raw) != 0) {
    if (errno == EAGAIN || errno == EINTR) return std::nullopt;
    return call_failure("read a connection event", errno);
  }
  CmEvent event{raw->event, raw->status};
  if (const rdma_conn_param& sent = raw->param.conn; sent.private_data != nullptr) {
    event.private_data.assign(static_cast<const char*>(sent.private_data), sent.private_data_len);
  }
  if (raw->event == RDMA_CM_EVENT_CONNECT_REQUEST) event.request = {raw->id, verbs_->destroy_id};
  verbs_->ack_cm_event(raw);
  return event;
}

void CmId::set_traffic_class(uint8_t type_of_service) {
  if (type_of_service == 0) return;
  verbs_->set_option(get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &type_of_service, sizeof type_of_service);
}

Result<> CmId::bind(SocketAddress address) {
  if (verbs_->is_loopback(address)) return on_loopback(to_string(address));
  if (verbs_->bind_addr(get(), address.get()) == 0) return {};
  const int code = errno;
  if (code == ENODEV || code == EADDRNOTAVAIL) return no_device_at(to_string(address));
  return call_failure("listen on " + to_string(address), code);
}

Result<> CmId::resolve(SocketAddress peer, int timeout_ms) {
  if (verbs_->resolve_addr(get(), nullptr, peer.get(), timeout_ms) == 0) return {};
  return fail(connection_error(RDMA_CM_EVENT_ADDR_ERROR, -errno));
}

}  // namespace penstock::link::rdma
