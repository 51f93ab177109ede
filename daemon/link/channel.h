#pragma once

// What a transport provides. It moves frames and knows nothing of keys, credits or heartbeats.
// Everything here belongs to the thread of the endpoint's loop, but for a channel that has joined another.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "base/buffer_pool.h"
#include "base/event_loop.h"
#include "base/fd.h"
#include "base/result.h"
#include "link/frame.h"
#include "link/socket_address.h"

namespace penstock::link {

struct OutgoingFrame {
  FrameKind kind = FrameKind::session;
  Buffer buffer;  ///< From the send pool, if there is a payload.
  size_t payload_bytes = 0;
  std::string records;

  Head head() const {
    return {kind, static_cast<uint32_t>(payload_bytes), static_cast<uint32_t>(records.size())};
  }
};

struct IncomingFrame {
  Head head;
  Buffer buffer;  ///< One of those posted; none during the handshake.
  Bytes records;  ///< Valid while the buffer is held; during the handshake, for the length of the call.
};

/// Where a frame lies in a buffer, so that its payload starts at Buffer::payload().
inline MutableBytes frame_space(const Buffer& buffer) {
  return buffer.slot().subspan(Buffer::kHeadroomBytes - kHeadBytes,
                               kHeadBytes + buffer.payload().size() + kMaxRecordBytes);
}

/// One connection. A frame may arrive only where room was made for it beforehand: until open(), one small
/// frame at first and one more for each expect_handshake(); afterwards, one for each posted buffer.
/// Destroying a channel ends the connection. Its buffers return once nothing can touch them any more.
class Channel {
 public:
  /// A handler must not destroy the channel during a call.
  class Handler {
   public:
    virtual ~Handler() = default;
    /// Only for a channel from Carrier::connect().
    virtual void on_connected() = 0;
    virtual void on_frame(IncomingFrame frame) = 0;
    /// The last call. Unlike the others, it may come from inside a call to the channel.
    virtual void on_failed(Error cause) = 0;
  };

  virtual ~Channel() = default;

  /// Must be called before the loop runs again.
  void set_handler(Handler& handler) { handler_ = &handler; }

  /// Stops all calls to the handler, so that the channel can be passed to another thread. It must be passed
  /// back in the same way to be destroyed.
  virtual void leave_loop() = 0;
  /// On the thread of `loop`.
  virtual void join_loop(EventLoop& loop) = 0;

  virtual void expect_handshake() = 0;
  /// Ends the handshake. No small frame may still be expected.
  virtual void open() = 0;
  /// Takes a buffer of the receive pool.
  virtual void post(Buffer buffer) = 0;
  /// Queues without limit: credits are the bound.
  virtual void send(OutgoingFrame frame) = 0;

  /// How many control frames the peer may have on their way, given kMinControlCredits spare buffers.
  virtual size_t control_credits() const { return kMinControlCredits; }
  /// The largest frame that the local adapter carries.
  virtual size_t max_frame_bytes() const { return SIZE_MAX; }
  /// The size of its packets, where the network drops those that are too large instead of telling. Otherwise
  /// 0.
  virtual size_t mtu_bytes() const { return 0; }
  /// Grows as bytes arrive, before their frame is whole, where the transport can see that.
  virtual uint64_t progress() const { return 0; }
  virtual Transport transport() const = 0;
  virtual std::string peer_address() const = 0;

 protected:
  Handler& handler() const { return *handler_; }
  bool failed() const { return failed_; }
  /// Reports the first cause only.
  void fail_with(Error cause) {
    if (!std::exchange(failed_, true)) handler_->on_failed(std::move(cause));
  }

 private:
  Handler* handler_ = nullptr;
  bool failed_ = false;
};

/// Listens on one address for as long as it lives.
class Acceptor {
 public:
  /// None may destroy the acceptor during the call.
  struct Callbacks {
    std::function<void(std::unique_ptr<Channel>)> accepted;
    /// A peer was turned away before it had a channel.
    std::function<void(const std::string& peer, const Error& cause)> refused;
    /// It will accept no more and should be replaced.
    std::function<void(Error)> broken;
  };

  virtual ~Acceptor() = default;
  virtual uint16_t port() const = 0;
};

/// A transport, as one endpoint uses it. It must outlive its channels and acceptors.
class Carrier {
 public:
  virtual ~Carrier() = default;
  /// Sets no deadline.
  virtual Result<std::unique_ptr<Channel>> connect(const SocketAddress& peer) = 0;
  virtual Result<std::unique_ptr<Acceptor>> listen(const SocketAddress& address,
                                                   Acceptor::Callbacks callbacks) = 0;
};

/// Interprets `bytes` as exactly one frame, for transports that keep the boundaries of messages.
/// `bytes` lies at the start of frame_space(buffer), unless the buffer is empty.
Result<IncomingFrame> parse_frame(Bytes bytes, Buffer buffer);

/// Whether a frame may land in `buffer`, or, if that is empty, in the room for a handshake frame.
Result<> check_fit(const Head& head, const Buffer& buffer);

}  // namespace penstock::link
