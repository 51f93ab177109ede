#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/event_loop.h"
#include "base/result.h"
#include "link/session.h"

namespace penstock::link {

/// The error of a dialer that meant to join a link, and has reached another process than the one that has it.
constexpr int kOtherListener = EXDEV;

/// Takes a channel from connecting to a link. The two ends speak strictly in turn, in small frames:
///
///     dialer                          listener
///     ClientHello               ->
///                               <-    ServerHello ... Finished, or a refusal
///     Finished, Terms(request)  ->
///                               <-    Terms(queued), each heartbeat while no window is free
///     Terms(request)            ->
///                               <-    Terms(admitted)
///
/// So a peer holds no pool buffer until it has proved a key and its turn has come. Every wait has a deadline.
class Handshake final : private Channel::Handler {
 public:
  enum class State {
    proving,  ///< The peer has not shown a key yet, or the dialer not had an answer to its request.
    queued,   ///< In line for a window, and it is the peer's turn to speak.
    ready,    ///< finish() may be called.
    failed,
  };

  /// The role of `context` decides which end this is. `changed` is called from the loop some time after
  /// state() has changed, and may destroy the handshake. `wish` is a dialer's.
  Handshake(Context& context, std::unique_ptr<Channel> channel, std::function<void()> changed,
            Striping wish = {});
  ~Handshake() override = default;

  State state() const { return state_; }
  const Error& error() const { return *error_; }
  bool authenticated() const { return authenticated_; }
  const std::string& peer_address() const { return peer_address_; }
  /// For a listener, in State::queued: since when the peer's answer is due.
  Instant queued_at() const { return queued_at_; }

  /// For a dialer that has failed: whether one lost packet would explain that.
  bool may_have_lost_request() const { return may_have_lost_request_; }

  // These need State::ready.
  /// None from a peer of an earlier release.
  const std::optional<Striping>& peer_striping() const { return peer_striping_; }
  size_t max_payload_bytes() const;
  const std::string& key_name() const { return agreement_.tls->key().name; }
  /// Makes the connection one of `strands` of the link `id`. Only destruction may follow.
  std::unique_ptr<Link> finish(LinkId id, size_t strands, std::vector<Buffer> window, ByteMeter sent_bytes);
  /// For a listener: answers a join, and fails once the peer has hung up.
  void decline(Striping::Purpose reason);
  /// For a listener, in State::ready: answers "busy", and fails once the peer has hung up.
  void turn_away();

 private:
  void on_connected() override;
  void on_frame(IncomingFrame frame) override;
  void on_failed(Error cause) override;

  bool dialing() const { return context_.role == Role::sending; }
  Result<> receive(const IncomingFrame& frame);
  Result<> receive_terms();
  Result<> receive_striping();
  size_t own_payload_bytes() const;
  Result<> write_terms(Terms::Step step);
  void send_and_expect();
  void refuse(Refusal reason, Error cause);
  void on_deadline();
  void enter(State state);

  Context& context_;
  Agreement agreement_;
  const std::string peer_address_;
  State state_ = State::proving;
  Striping own_striping_;
  std::optional<Striping> peer_striping_;
  bool connected_ = false;
  bool may_have_lost_request_ = false;
  bool had_first_frame_ = false;
  bool authenticated_ = false;
  Instant queued_at_;
  std::optional<Error> error_;
  Timer deadline_;
  Timer changed_;
};

}  // namespace penstock::link
