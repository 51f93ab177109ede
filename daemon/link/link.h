#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "base/buffer_pool.h"
#include "base/digest.h"
#include "base/result.h"
#include "base/units.h"

namespace penstock::link {

enum class Transport { rdma, tcp, memory };

/// "rdma", "tcp" or "memory".
std::string_view to_string(Transport transport);

constexpr size_t kMaxPayloadBytes = kMiB;
constexpr size_t kMaxCommandBytes = 64 * kKiB;
/// That a link can have delivered and not had back: the largest window, rounded up for each of its strands.
constexpr size_t kMaxHeldMessages = 256 + 64;

/// Commands, which travel inside TLS, and a payload, which is not copied on its way unless the link encrypts.
struct Message {
  std::string commands;
  Buffer buffer;  ///< Holds the payload at the start of buffer.payload(). May be empty if there is none.
  size_t payload_bytes = 0;
  /// At a receiving endpoint, if the payload is as long as a block: hashed by the worker that received it.
  std::optional<HashedBlock> block;
};

/// Why a link ended or could not be made: the `code` of its Error.
namespace closed {
constexpr int kRefused = EACCES;           ///< Wrong key. Only a person can fix it.
constexpr int kVersion = EPROTONOSUPPORT;  ///< No common protocol version. Likewise.
constexpr int kBusy = EBUSY;               ///< The listener has no window to spare; try again shortly.
constexpr int kByPeer = ESHUTDOWN;         ///< The peer called close().
constexpr int kSilent = ETIMEDOUT;         ///< No heartbeat by the deadline.
}  // namespace closed

/// An authenticated, ordered, flow-controlled stream of messages to one peer. It belongs to the thread of its
/// event loop. Destroying it ends the connection at once, and every buffer that it holds returns to its pool.
///
/// A link promises order and nothing else: only the peer's answer proves that a message arrived.
class Link {
 public:
  /// Never called from inside a call to the link. A callback may destroy the link.
  class Handler {
   public:
    virtual ~Handler() = default;
    /// The peer's credit returns when `message.buffer` is dropped, which may be after the link is gone.
    /// Every message has one, even without payload, so holding it is the way to make the peer wait.
    virtual void on_message(Message message) = 0;
    /// credits() has grown.
    virtual void on_credit() = 0;
    /// The last call, with the first cause. Not made after close().
    virtual void on_closed(Error cause) = 0;
  };

  virtual ~Link() = default;

  /// Begins the callbacks. Messages that came earlier have waited.
  virtual void start(Handler& handler) = 0;

  /// How many messages send() would take now; 0 once the link has ended.
  virtual size_t credits() const = 0;

  /// Spends a credit. The buffer, if any, must come from the endpoint's send pool, and the link may overwrite
  /// it. A failure is reported through Handler::on_closed. Once the link has ended, messages are dropped.
  virtual void send(Message message) = 0;

  /// Says goodbye behind the messages already sent, so that the peer sees closed::kByPeer. The link may be
  /// destroyed straight afterwards: the goodbye finishes in the background, within a deadline.
  virtual void close() = 0;

  /// The agreed size: the least of both ends' buffers and both adapters' limits, as a power of two.
  virtual size_t max_payload_bytes() const = 0;
  virtual Transport transport() const = 0;
  virtual std::string peer_address() const = 0;
  /// The name of the key that the peer proved to hold.
  virtual std::string key_name() const = 0;
};

}  // namespace penstock::link
