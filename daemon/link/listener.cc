#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/event_loop.h"
#include "base/log.h"
#include "base/result.h"
#include "base/wakeup.h"
#include "link/backoff.h"
#include "link/bundle.h"
#include "link/handshake.h"

namespace penstock::link {
namespace {

/// Beyond this many peers that have shown no key, the oldest is dropped: a real one needs two round trips, so
/// silent ones cannot keep it out. With the line, this stays within the usual limit of 1,024 descriptors.
constexpr size_t kMaxProving = 128;
/// Beyond this many in line, the answer is "busy".
constexpr size_t kMaxWaiting = 256;
/// The line waits for a sender's answer for this part of the silence that costs the sender its place.
constexpr int kPatienceDivisor = 10;
/// A port scan or a sender with a wrong key must not flood the log.
constexpr Duration kRefusalLogInterval = std::chrono::seconds(10);

uint64_t random_number(Runtime& runtime) {
  uint64_t number = 0;
  std::memcpy(&number, runtime.random_bytes(sizeof number).data(), sizeof number);
  return number;
}

/// Keeps one carrier listening, by replacing an acceptor that breaks or could not be made.
class Door {
 public:
  Door(Context& context, Carrier& carrier, Acceptor::Callbacks callbacks)
      : carrier_(carrier),
        callbacks_(std::move(callbacks)),
        backoff_(context.loop.runtime(), context.settings.timeouts),
        retry_(context.loop, [this] { reopen(); }) {
    callbacks_.broken = [this](const Error& cause) { on_broken(cause); };
  }

  Result<> open(const SocketAddress& address) {
    address_ = address;
    close();
    auto acceptor = carrier_.listen(address, callbacks_);
    if (!acceptor) {
      problem_ = acceptor.error().message;
      retry_.start(backoff_.next());
      return fail(std::move(acceptor.error()));
    }
    acceptor_ = std::move(*acceptor);
    address_.set_port(acceptor_->port());
    problem_.clear();
    backoff_.reset();
    retry_.cancel();
    return {};
  }

  void close() { acceptor_.reset(); }

  const SocketAddress& address() const { return address_; }
  const std::string& problem() const { return problem_; }

 private:
  void on_broken(const Error& cause) {
    log::warning("stopped listening on {}: {}", to_string(address_), cause.message);
    problem_ = cause.message;
    retry_.start(Duration(0));
  }

  void reopen() {
    if (open(address_)) log::info("listening for RDMA on {}", to_string(address_));
  }

  Carrier& carrier_;
  Acceptor::Callbacks callbacks_;
  SocketAddress address_;
  std::unique_ptr<Acceptor> acceptor_;
  std::string problem_;
  Backoff backoff_;
  Timer retry_;
};

class QueueingListener final : public Listener {
 public:
  QueueingListener(Context& context, Carriers& carriers, Handler& handler)
      : context_(context),
        handler_(handler),
        id_(random_number(context.loop.runtime())),
        buffer_returned_(context.loop, [this] { schedule(); }),
        serve_(context.loop, [this] { serve(); }),
        patience_(context.loop, [this] { schedule(); }) {
    const Acceptor::Callbacks callbacks{
        .accepted = [this](std::unique_ptr<Channel> channel) { accept(std::move(channel)); },
        .refused = [this](const std::string& peer,
                          const Error& cause) { note_refusal(peer, cause.message); }};
    required_ = std::make_unique<Door>(context, *carriers.required, callbacks);
    if (carriers.preferred) preferred_ = std::make_unique<Door>(context, *carriers.preferred, callbacks);
    context_.receive_pool->on_return([this] { buffer_returned_.ring(); });
  }
  ~QueueingListener() override { context_.receive_pool->on_return({}); }

  Result<> open(const std::vector<SocketAddress>& addresses) {
    Result<> opened;
    for (const SocketAddress& address : addresses) {
      opened = open_doors(address);
      if (opened || opened.error().code == EADDRINUSE) break;
    }
    return opened;
  }

  size_t waiting() const override { return line_.size(); }
  uint16_t port() const override { return required_->address().port(); }
  std::string rdma_problem() const override { return (preferred_ ? preferred_ : required_)->problem(); }

 private:
  struct Peer {
    std::unique_ptr<Handshake> handshake;
    bool in_line = false;
    bool announced = false;  ///< The handler has heard that it waits.
  };
  using Peers = std::list<Peer>;

  /// The preferred door opens first where it can: registering memory takes a while, and a dialer that found
  /// only the other one open meanwhile would fall back for no reason.
  Result<> open_doors(const SocketAddress& address) {
    if (preferred_ && address.port() != 0 && preferred_->open(address)) {
      if (required_->open(address)) return {};
      preferred_->close();  // On iWARP it has taken the TCP port.
    }
    TRY(required_->open(address));
    // A failure here is kept as the door's problem, and it is tried again.
    if (preferred_) std::ignore = preferred_->open(required_->address());
    return {};
  }

  void accept(std::unique_ptr<Channel> channel) {
    if (proving_.size() >= kMaxProving) drop(proving_.begin(), "too many peers have yet to show a key");
    const auto peer = proving_.emplace(proving_.end());
    peer->handshake =
        std::make_unique<Handshake>(context_, std::move(channel), [this, peer] { on_change(peer); });
  }

  void on_change(Peers::iterator peer) {
    Handshake& handshake = *peer->handshake;
    if (handshake.state() == Handshake::State::failed) {
      drop(peer, handshake.error().message);
    } else if (handshake.state() != Handshake::State::ready) {
      return;
    } else if (!peer->in_line && handshake.peer_striping() &&
               handshake.peer_striping()->purpose == Striping::Purpose::join) {
      join(peer);
    } else if (peer->in_line || line_.size() < kMaxWaiting) {
      if (!std::exchange(peer->in_line, true)) line_.splice(line_.end(), proving_, peer);
      serve();
    } else {
      handshake.turn_away();
    }
  }

  /// The window of a link is set aside for all its strands, so these wait in no line.
  void join(Peers::iterator peer) {
    Handshake& handshake = *peer->handshake;
    const LinkId link = handshake.peer_striping()->link;
    const auto bundle = context_.bundles.find(link);
    if (bundle != context_.bundles.end() && bundle->second->has_room_for(handshake)) {
      bundle->second->add(handshake);
      proving_.erase(peer);
    } else {
      handshake.decline(link.listener == id_ ? Striping::Purpose::no_room
                                             : Striping::Purpose::other_listener);
    }
  }

  /// Enough for the workers of both ends, as far as the buffers of both allow.
  size_t strands_for(const Handshake& handshake) const {
    const std::optional<Striping>& wish = handshake.peer_striping();
    if (!wish) return 1;
    const Settings& settings = context_.settings;
    return std::min({std::max<size_t>({wish->strands, settings.workers, settings.strands}),
                     wish->buffers / kLeastStrandBuffers, context_.layout.most_strands()});
  }

  void drop(Peers::iterator peer, std::string_view cause) {
    if (!peer->handshake->authenticated()) note_refusal(peer->handshake->peer_address(), cause);
    (peer->in_line ? line_ : proving_).erase(peer);
    schedule();
  }

  void note_refusal(const std::string& peer, std::string_view cause) {
    context_.count(&Counters::refused_peers);
    const bool quiet = context_.loop.now() < next_refusal_log_;
    if (!quiet) next_refusal_log_ = context_.loop.now() + kRefusalLogInterval;
    log::write(quiet ? log::Level::debug : log::Level::warning, fmt::format("refused {}: {}", peer, cause));
  }

  void schedule() {
    if (!line_.empty() && !serve_.running()) serve_.start(Duration(0));
  }

  /// Who gets the free window, if anybody does now. A peer cannot be admitted while it is its turn to speak,
  /// so the line waits for its answer, but not for long: it may have stopped.
  Peers::iterator find_next() {
    const Duration patience = context_.settings.timeouts.silence / kPatienceDivisor;
    for (auto peer = line_.begin(); peer != line_.end(); ++peer) {
      const Handshake& handshake = *peer->handshake;
      if (handshake.state() == Handshake::State::ready) return peer;
      if (handshake.state() != Handshake::State::queued) continue;
      if (const Duration left = handshake.queued_at() + patience - context_.loop.now(); left > Duration(0)) {
        patience_.start(left);
        break;
      }
    }
    return line_.end();
  }

  /// Makes one call to the handler at most, since that may destroy the listener.
  void serve() {
    if (context_.has_free_window()) {
      const auto next = find_next();
      if (next == line_.end()) return;
      std::unique_ptr<Link> link =
          open_link(context_, *next->handshake, {id_, random_number(context_.loop.runtime())},
                    strands_for(*next->handshake));
      line_.erase(next);
      schedule();
      handler_.on_link(std::move(link));
    } else if (const auto next = std::ranges::find(line_, false, &Peer::announced); next != line_.end()) {
      next->announced = true;
      schedule();
      handler_.on_waiting();
    }
  }

  Context& context_;
  Handler& handler_;
  const uint64_t id_;
  std::unique_ptr<Door> preferred_;
  std::unique_ptr<Door> required_;
  Peers proving_;  ///< Oldest first.
  Peers line_;     ///< Likewise.
  Instant next_refusal_log_;
  Wakeup buffer_returned_;
  Timer serve_;
  Timer patience_;
};

}  // namespace

Result<std::unique_ptr<Listener>> create_listener(Context& context, Carriers& carriers,
                                                  const Address& address, Listener::Handler& handler) {
  auto listener = std::make_unique<QueueingListener>(context, carriers, handler);
  TRY(listener->open(TRY(resolve(address))));
  return listener;
}

}  // namespace penstock::link
