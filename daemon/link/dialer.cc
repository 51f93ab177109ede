#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/event_loop.h"
#include "base/result.h"
#include "link/backoff.h"
#include "link/handshake.h"

namespace penstock::link {
namespace {

/// Whether the peer itself has answered, so that no other address or transport would do better.
bool is_final(const Error& error) {
  return error.code == closed::kRefused || error.code == closed::kVersion || error.code == closed::kBusy;
}

/// An attempt resolves the name, then tries each address over the preferred carrier, then over the other.
class RetryingDialer final : public Dialer {
 public:
  RetryingDialer(Context& context, Carriers& carriers, Address peer, Handler& handler)
      : context_(context),
        carriers_(carriers),
        peer_(std::move(peer)),
        handler_(handler),
        backoff_(context.loop.runtime(), context.settings.timeouts),
        pause_(context.loop, [this] { begin_attempt(); }) {}

  void connect() override {
    if (trying_) return;
    trying_ = true;
    reconnecting_ = false;
    backoff_.reset();
    pause_.start(Duration(0));
  }

  void reconnect() override {
    if (trying_) return;
    trying_ = true;
    reconnecting_ = true;
    if (context_.loop.now() - linked_at_ >= context_.settings.timeouts.longest_backoff) backoff_.reset();
    pause_.start(backoff_.next());
  }

  void try_now() override {
    backoff_.reset();
    if (pause_.running()) pause_.start(Duration(0));
  }

  void cancel() override {
    trying_ = false;
    pause_.cancel();
    handshake_.reset();
  }

  std::string fallback_reason() const override { return fallback_reason_; }

 private:
  struct Route {
    Carrier* carrier;
    SocketAddress address;
  };

  void begin_attempt() {
    if (auto addresses = resolve_numeric(peer_)) {
      on_resolved(std::move(addresses));
    } else if (!std::exchange(resolving_, true)) {
      context_.resolver->submit([this, peer = peer_, &loop = context_.loop, alive = std::weak_ptr(alive_)] {
        loop.post([this, alive, addresses = resolve(peer)]() mutable {
          if (alive.expired()) return;
          resolving_ = false;
          if (trying_ && !pause_.running() && !handshake_) on_resolved(std::move(addresses));
        });
      });
    }
  }

  void on_resolved(Result<std::vector<SocketAddress>> addresses) {
    if (!addresses) {
      fail_attempt(std::move(addresses.error()));
      return;
    }
    routes_.clear();
    preferred_error_.reset();
    required_error_.reset();
    for (Carrier* const carrier : {carriers_.preferred.get(), carriers_.required.get()}) {
      for (const SocketAddress& address : *addresses) {
        if (carrier != nullptr) routes_.push_back({carrier, address});
      }
    }
    try_routes();
  }

  void try_routes() {
    while (!routes_.empty()) {
      auto channel = routes_.front().carrier->connect(routes_.front().address);
      if (channel) {
        key_changes_ = context_.key_changes;
        handshake_ = std::make_unique<Handshake>(context_, std::move(*channel), [this] { on_change(); });
        return;
      }
      drop_route(std::move(channel.error()));
    }
    fail_attempt(std::move(*required_error_));
  }

  void drop_route(Error cause) {
    auto& first = routes_.front().carrier == carriers_.required.get() ? required_error_ : preferred_error_;
    if (!first) first = std::move(cause);
    routes_.pop_front();
  }

  void on_change() {
    switch (handshake_->state()) {
      case Handshake::State::proving:
        return;
      case Handshake::State::queued:
        report({closed::kBusy, "the peer is busy with other senders; this one waits in line"});
        return;
      case Handshake::State::ready:
        deliver();
        return;
      case Handshake::State::failed:
        break;
    }
    Error cause = std::exchange(handshake_, nullptr)->error();
    if (cause.code == closed::kRefused && key_changes_ != context_.key_changes) {
      try_routes();  // The refusal says nothing of the key that is in use now.
    } else if (is_final(cause)) {
      fail_attempt(std::move(cause));
    } else {
      drop_route(std::move(cause));
      try_routes();
    }
  }

  void deliver() {
    if (!context_.has_free_window()) {
      fail_attempt({ENOBUFS, "earlier links still hold the receive buffers"});
      return;
    }
    std::unique_ptr<Link> link = std::exchange(handshake_, nullptr)->finish();
    const bool fell_back = preferred_error_ && routes_.front().carrier == carriers_.required.get();
    fallback_reason_ = fell_back ? preferred_error_->message : "";
    if (reconnecting_) context_.count(&Counters::reconnects);
    trying_ = false;
    linked_at_ = context_.loop.now();
    handler_.on_link(std::move(link));
  }

  void fail_attempt(Error cause) {
    handshake_.reset();
    context_.count(&Counters::dial_failures);
    pause_.start(backoff_.next());
    report(std::move(cause));
  }

  void report(Error cause) {
    cause.message = fmt::format("cannot connect to {}: {}", to_string(peer_), cause.message);
    handler_.on_dial_failed(std::move(cause));
  }

  Context& context_;
  Carriers& carriers_;
  const Address peer_;
  Handler& handler_;

  bool trying_ = false;
  bool reconnecting_ = false;
  bool resolving_ = false;
  Instant linked_at_;
  std::string fallback_reason_;
  Backoff backoff_;
  Timer pause_;

  std::deque<Route> routes_;  ///< Left to try in this attempt, the current one first.
  std::optional<Error> preferred_error_;
  std::optional<Error> required_error_;
  std::unique_ptr<Handshake> handshake_;
  uint64_t key_changes_ = 0;  ///< The context's, when the handshake began.

  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace

std::unique_ptr<Dialer> create_dialer(Context& context, Carriers& carriers, Address peer,
                                      Dialer::Handler& handler) {
  return std::make_unique<RetryingDialer>(context, carriers, std::move(peer), handler);
}

}  // namespace penstock::link
