#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "disk/engine.h"
#include "link/link.h"
#include "send/rate_limit.h"
#include "wire/messages.h"

namespace penstock::send {

/// Packs commands into messages, reads their payload from files straight into the send pool, and sends them
/// in order. A message is begun only when there is a credit for it. It belongs to the sender's loop.
class Outgoing {
 public:
  /// What was read for a command.
  struct Piece {
    Result<> read;
    Bytes data;
    uint64_t payload_offset = 0;
  };
  /// Makes a command at the last moment, in the order of sending; or makes none after all.
  using Seal = Callback<std::optional<wire::Command>(const Piece&)>;

  /// A bound on the encoding of any command without a path.
  static constexpr size_t kShortCommandBytes = 64;

  /// `wake` is called when a message is ready or the rate limit allows more. It should only schedule work.
  Outgoing(EventLoop& loop, disk::Engine& engine, BufferPool& pool, std::function<void()> wake);

  /// Uses `link` from now on, or none. What has not been sent is forgotten.
  void use(link::Link* link);
  void set_rate_limit(uint64_t bytes_per_second) { rate_.set(bytes_per_second, loop_.now()); }
  void hold_payload(bool hold) { payload_held_ = hold; }

  /// Begins a message, if the link has a credit to spare.
  bool open();
  /// Ends it, and returns whether it holds anything.
  bool close();
  /// Sends the messages that are ready, and returns the size of their payload.
  uint64_t flush();
  bool is_empty() const { return queue_.empty(); }

  // Between open() and close():

  bool has_room(size_t command_bytes) const;
  size_t payload_bytes() const { return current_->payload_bytes; }
  size_t max_payload_bytes() const { return link_->max_payload_bytes(); }
  /// How much payload may be added now.
  size_t payload_room();
  /// The same for a piece of a stream, which must be aligned for the receiver's direct writes.
  size_t piece_room();

  /// Returns false if there is no room.
  bool try_add(const wire::Command& command);
  void add(size_t command_bytes, Seal seal);
  void add(size_t command_bytes, std::shared_ptr<const Fd> file, Extent range, Seal seal);

 private:
  struct Entry {
    std::string encoded;  ///< If there is no seal.
    Seal seal;
    Piece piece;
  };
  struct Parcel {
    Buffer buffer;
    std::vector<Entry> entries;
    size_t command_bytes = 0;
    size_t payload_bytes = 0;
    size_t reads = 0;
  };

  EventLoop& loop_;
  disk::Engine& engine_;
  BufferPool& pool_;
  const std::function<void()> wake_;
  link::Link* link_ = nullptr;
  RateLimit rate_;
  Timer rate_timer_;
  bool payload_held_ = false;
  std::shared_ptr<Parcel> current_;
  std::deque<std::shared_ptr<Parcel>> queue_;
};

}  // namespace penstock::send
