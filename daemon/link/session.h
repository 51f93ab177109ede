#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/buffer_pool.h"
#include "base/clock.h"
#include "base/event_loop.h"
#include "base/result.h"
#include "link/context.h"
#include "link/credits.h"
#include "link/inbox.h"

namespace penstock::link {

/// A connection whose handshake is over.
struct Agreement {
  size_t max_payload_bytes() const { return std::min(ours.payload_bytes, theirs.payload_bytes); }

  std::unique_ptr<Channel> channel;
  std::unique_ptr<Tls> tls;
  Terms ours;
  Terms theirs;
  std::vector<Buffer> window;                         ///< At least as many as `ours` promises.
  std::optional<OutgoingFrame> last_handshake_frame;  ///< To be sent once they are posted.
  ByteMeter sent_bytes;                               ///< May be null.
};

/// Messages, credits, heartbeats and the goodbye, over any channel. It belongs to one worker, and outlives
/// its Link by the length of a goodbye. Whatever the channel reports is only noted, and acted on in
/// advance(), so that the handler may do anything in a callback.
class Session final : public std::enable_shared_from_this<Session>, private Channel::Handler {
 public:
  /// On the thread of `worker`. If that has one of its own, the channel must have left the endpoint's loop.
  static std::unique_ptr<Link> open(Context& context, Worker& worker, Agreement agreement,
                                    const std::vector<Key>& keys);

  Session(Context& context, Worker& worker, Agreement& agreement);
  ~Session() override;

  /// Ends an accepted link whose key is not among `keys`.
  void check_key(const std::vector<Key>& keys);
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
  void drop_channel();
  void schedule();
  void advance();
  void send_control();
  void tick();

  Context& context_;
  Worker& worker_;
  std::unique_ptr<Channel> channel_;  ///< Null once the connection has ended.
  std::unique_ptr<Tls> tls_;
  Credits credits_;
  const size_t max_payload_bytes_;
  const bool encrypt_;
  const Transport transport_;
  const std::string peer_address_;
  const ByteMeter sent_bytes_;

  State state_ = State::open;
  Inbox inbox_;

  bool heartbeat_due_ = false;
  bool heard_ = false;
  uint64_t progress_ = 0;
  Duration silence_{0};
  /// On a worker's own thread: the ticks since the endpoint's loop last showed that it runs.
  const std::shared_ptr<std::atomic<size_t>> unanswered_ticks_ = std::make_shared<std::atomic<size_t>>();

  std::shared_ptr<Session> self_;  ///< Keeps a closing session alive.
  Timer advance_;
  Timer tick_;
  Timer goodbye_deadline_;
};

}  // namespace penstock::link
