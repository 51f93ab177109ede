#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "base/buffer_pool.h"
#include "base/clock.h"
#include "base/event_loop.h"
#include "base/result.h"
#include "link/context.h"
#include "link/credits.h"

namespace penstock::link {

/// A connection whose handshake is over.
struct Agreement {
  std::unique_ptr<Channel> channel;
  std::unique_ptr<Tls> tls;
  Terms ours;
  Terms theirs;
};

/// Messages, credits, heartbeats and the goodbye, over any channel. It outlives its Link by the length of a
/// goodbye. Whatever the channel reports is only noted, and acted on in advance(), so that the handler may do
/// anything in a callback.
class Session final : public std::enable_shared_from_this<Session>, private Channel::Handler {
 public:
  /// Takes a window, which must be free, and posts it. Then sends `last_handshake_frame`, if there is one.
  static std::unique_ptr<Link> open(Context& context, Agreement agreement,
                                    std::optional<OutgoingFrame> last_handshake_frame);

  Session(Context& context, Agreement agreement);
  ~Session() override;

  /// Ends an accepted link whose key the endpoint no longer has.
  void check_key();
  /// Ends the connection now and calls nobody. May destroy the session.
  void abort();

 private:
  class Handle;
  enum class State { open, closing, said_goodbye };

  void send(Message message);
  void close();

  void on_connected() override {}
  void on_frame(IncomingFrame frame) override;
  void on_failed(Error cause) override;

  Result<> receive(IncomingFrame frame);
  Result<> transmit(Envelope::Type type, Message message);
  void take_back(Buffer buffer);
  void schedule();
  void advance();
  void call_handler();
  void send_control();
  void tick();

  Context& context_;
  std::unique_ptr<Channel> channel_;  ///< Null once the connection has ended.
  std::unique_ptr<Tls> tls_;
  Credits credits_;
  const size_t max_payload_bytes_;
  const bool encrypt_;
  const Transport transport_;
  const std::string peer_address_;

  State state_ = State::open;
  std::optional<Error> cause_;  ///< Why it ended.
  Link::Handler* handler_ = nullptr;
  std::deque<Message> inbox_;
  bool credits_grew_ = false;

  bool heartbeat_due_ = false;
  bool heard_ = false;
  uint64_t progress_ = 0;
  Duration silence_{0};

  std::shared_ptr<Session> self_;  ///< Keeps a closing session alive.
  Timer advance_;
  Timer tick_;
  Timer goodbye_deadline_;
};

}  // namespace penstock::link
