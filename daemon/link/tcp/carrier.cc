#include "link/tcp/carrier.h"

#include <netinet/in.h>
#include <sys/epoll.h>

#include <chrono>
#include <cstdint>
#include <utility>

#include "base/clock.h"
#include "base/fd.h"
#include "base/result.h"
#include "link/tcp/channel.h"

namespace penstock::link::tcp {
namespace {

/// Few enough that the peers accepted before get to speak between batches.
constexpr int kAcceptsPerEvent = 16;
/// While descriptors or memory have run out, the socket stays readable and would spin the loop.
constexpr Duration kAcceptPause = std::chrono::milliseconds(100);

Result<Fd> open_socket(const SocketAddress& address) {
  Fd socket(::socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket) return fail_errno("cannot open a TCP socket");
  return socket;
}

Failure listen_failure(int code, const SocketAddress& address) {
  return fail(code, "cannot listen for TCP on {}: {}. {}", to_string(address), errno_text(code),
              code == EADDRNOTAVAIL ? "Use an address of this node, or 0.0.0.0."
              : code == EADDRINUSE  ? "Stop the program that uses it, or choose another port."
                                    : "Choose another address or port.");
}

class SocketAcceptor final : public Acceptor {
 public:
  SocketAcceptor(EventLoop& loop, Callbacks callbacks)
      : loop_(loop),
        callbacks_(std::move(callbacks)),
        resume_(loop, [this] { watch_->set_events(EPOLLIN); }) {}

  Result<> listen(const SocketAddress& address) {
    socket_ = TRY(open_socket(address));
    const int on = 1;
    const int off = 0;
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (address.family() == AF_INET6)
      ::setsockopt(socket_.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    socklen_t size = sizeof(sockaddr_storage);
    if (::bind(socket_.get(), address.get(), address.size()) != 0 ||
        ::listen(socket_.get(), SOMAXCONN) != 0 || ::getsockname(socket_.get(), bound_.get(), &size) != 0) {
      return listen_failure(errno, address);
    }
    watch_ = TRY(Watch::create(loop_, socket_.get(), EPOLLIN, [this](uint32_t) { accept(); }));
    return {};
  }

  uint16_t port() const override { return bound_.port(); }

 private:
  void accept() {
    for (int i = 0; i < kAcceptsPerEvent; ++i) {
      SocketAddress peer;
      socklen_t size = sizeof(sockaddr_storage);
      Fd socket(::accept4(socket_.get(), peer.get(), &size, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (socket) {
        auto channel = SocketChannel::create(loop_, std::move(socket), peer, /*connecting=*/false);
        if (channel) callbacks_.accepted(std::move(*channel));
      } else if (errno == EAGAIN) {
        return;
      } else if (errno != ECONNABORTED && errno != EINTR) {
        watch_->set_events(0);
        resume_.start(kAcceptPause);
        return;
      }
    }
  }

  EventLoop& loop_;
  Callbacks callbacks_;
  Fd socket_;
  SocketAddress bound_;
  std::unique_ptr<Watch> watch_;
  Timer resume_;
};

class SocketCarrier final : public Carrier {
 public:
  explicit SocketCarrier(EventLoop& loop) : loop_(loop) {}

  Result<std::unique_ptr<Channel>> connect(const SocketAddress& peer) override {
    Fd socket = TRY(open_socket(peer));
    if (::connect(socket.get(), peer.get(), peer.size()) != 0 && errno != EINPROGRESS) {
      return connect_failure(errno);
    }
    return SocketChannel::create(loop_, std::move(socket), peer, /*connecting=*/true);
  }

  Result<std::unique_ptr<Acceptor>> listen(const SocketAddress& address,
                                           Acceptor::Callbacks callbacks) override {
    auto acceptor = std::make_unique<SocketAcceptor>(loop_, std::move(callbacks));
    TRY(acceptor->listen(address));
    return acceptor;
  }

 private:
  EventLoop& loop_;
};

}  // namespace

std::unique_ptr<Carrier> create_carrier(EventLoop& loop) { return std::make_unique<SocketCarrier>(loop); }

}  // namespace penstock::link::tcp
