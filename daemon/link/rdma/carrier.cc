#include "link/rdma/carrier.h"

#include <sys/epoll.h>

#include <optional>
#include <string>
#include <utility>

#include "base/event_loop.h"
#include "link/rdma/connection.h"
#include "link/rdma/errors.h"

namespace penstock::link::rdma {
namespace {

constexpr int kBacklog = 1024;
/// Requests are rejected while this many connections wait to be destroyed, or a flood would pile them up.
constexpr size_t kMaxTeardowns = 256;

class CmAcceptor final : public Acceptor {
 public:
  CmAcceptor(Host& host, CmId id, Callbacks callbacks)
      : host_(host), callbacks_(std::move(callbacks)), id_(std::move(id)) {}

  Result<> listen(const SocketAddress& address) {
    // On iWARP the connections that it accepts inherit this. On RoCE only the dialer's counts.
    id_.set_traffic_class(host_.context().settings.traffic_class);
    TRY(id_.bind(address));
    // A wildcard has no device until a request comes. Otherwise a failure to register shows now.
    if (id_->verbs != nullptr) device_ = TRY(host_.device(id_->verbs));
    if (host_.verbs().listen(id_.get(), kBacklog) != 0) {
      const int code = errno;
      return call_failure("listen on " + to_string(address), code);
    }
    watch_ = TRY(Watch::create(host_.context().loop, id_.fd(), EPOLLIN, [this](uint32_t) {
      if (Result<> read = read_event(); !read) {
        watch_.reset();
        callbacks_.broken(std::move(read.error()));
      }
    }));
    return {};
  }

  uint16_t port() const override { return SocketAddress(rdma_get_local_addr(id_.get())).port(); }

 private:
  Result<> read_event() {
    std::optional<CmEvent> event = TRY(id_.next_event());
    if (!event) return {};
    if (!event->request) return fail(connection_error(event->type, event->status));
    const std::string peer = to_string(SocketAddress(rdma_get_peer_addr(event->request.get())));
    if (host_.teardowns() >= kMaxTeardowns) {
      reject(host_.verbs(), event->request.get());
      callbacks_.refused(peer, {EAGAIN, "too many earlier connections have yet to be destroyed"});
    } else if (auto channel = accept_channel(host_, std::move(*event))) {
      callbacks_.accepted(std::move(*channel));
    } else {
      callbacks_.refused(peer, channel.error());
    }
    return {};
  }

  Host& host_;
  Callbacks callbacks_;
  CmId id_;
  std::shared_ptr<Device> device_;
  std::unique_ptr<Watch> watch_;
};

class VerbsCarrier final : public Carrier {
 public:
  VerbsCarrier(Context& context, const Verbs& verbs) : host_(context, verbs) {}

  Result<std::unique_ptr<Channel>> connect(const SocketAddress& peer) override {
    CmId id = TRY(host_.create_id());
    if (host_.context().settings.transport == TransportChoice::automatic && host_.verbs().is_loopback(peer))
      return on_loopback(to_string(peer));
    return connect_channel(host_, std::move(id), peer);
  }

  Result<std::unique_ptr<Acceptor>> listen(const SocketAddress& address,
                                           Acceptor::Callbacks callbacks) override {
    auto acceptor = std::make_unique<CmAcceptor>(host_, TRY(host_.create_id()), std::move(callbacks));
    TRY(acceptor->listen(address));
    return acceptor;
  }

 private:
  Host host_;
};

}  // namespace

Result<> check_usable(const Verbs& verbs, uint64_t locked_bytes) {
  TRY(CmId::create(verbs));
  return verbs.may_register(locked_bytes);
}

std::unique_ptr<Carrier> create_carrier(Context& context, const Verbs& verbs) {
  return std::make_unique<VerbsCarrier>(context, verbs);
}

}  // namespace penstock::link::rdma
