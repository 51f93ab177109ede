#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/buffer_pool.h"
#include "base/clock.h"
#include "base/digest.h"
#include "base/event_loop.h"
#include "base/fd.h"
#include "base/result.h"
#include "base/task.h"
#include "disk/engine.h"
#include "link/link.h"
#include "send/rate_limit.h"
#include "send/source_calls.h"
#include "wire/messages.h"

namespace penstock::send {

class OperationTransfer;
class Transfer;

/// Packs commands into messages, and reads their payload from files straight into the send pool. A message is
/// begun only when there is a credit for it. It belongs to the sender's loop.
///
/// Messages leave in order, but for those of puts, whose reads may hang. So puts get messages of their own,
/// shared only by small files of one file system, and all that is not of the same puts may overtake them.
class MessagePacker {
 public:
  /// What was read for a command.
  struct Piece {
    Result<> read;
    Bytes data;
    uint64_t payload_offset = 0;
    std::optional<HashedBlock> block;  ///< For a put: hashed by the thread that has read it.
  };
  /// Makes a command at the last moment, in the order of sending; or makes none after all.
  using MakeCommand = Callback<std::optional<wire::Command>(const Piece&)>;

  /// Fills a piece from the source of a put, on another thread.
  using SourceRead = Callback<Result<>(MutableBytes)>;

  /// A bound on the encoding of any command without a path.
  static constexpr size_t kShortCommandBytes = 64;

  /// `wake` is called when a message is ready or the rate limit allows more. It should only schedule work.
  MessagePacker(EventLoop& loop, disk::Engine& engine, SourceCalls& sources, BufferPool& pool,
                std::function<void()> wake);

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

  /// The following calls are for `transfer`. After open() they are for none.
  void select(std::shared_ptr<Transfer> transfer) { selected_ = std::move(transfer); }

  bool has_room(size_t command_bytes) const;
  size_t payload_bytes() const { return current_->payload_bytes; }
  size_t max_payload_bytes() const { return link_->max_payload_bytes(); }
  /// How much payload may be added now.
  size_t payload_room();
  /// The same for a piece of a stream, which must be aligned for the receiver's direct writes.
  size_t piece_room();

  /// Returns false if there is no room.
  bool try_add(const wire::Command& command);
  void add(size_t command_bytes, MakeCommand make_command);
  void add(size_t command_bytes, std::shared_ptr<const Fd> file, Extent range, MakeCommand make_command);
  /// For a put. `fd` is its source, which `read` reads; the range may be empty.
  void add(size_t command_bytes, int fd, Extent range, SourceRead read, MakeCommand make_command);

 private:
  struct Entry {
    std::string encoded;  ///< If there is no `make_command`.
    MakeCommand make_command;
    Piece piece;
    std::shared_ptr<OperationTransfer> put;
  };
  struct PendingMessage {
    Buffer buffer;
    std::vector<std::byte> stand_in;  ///< For `buffer`, while sources that hang hold their share of the pool.
    std::vector<Entry> entries;
    size_t command_bytes = 0;
    size_t payload_bytes = 0;
    size_t reads = 0;
    Instant opened;
    std::vector<SourceCalls::Call> hints;
    std::vector<SourceCalls::Call> source_reads;

    const OperationTransfer* first_put() const { return entries.front().put.get(); }
  };
  enum class Memory { none, pool, stand_in };

  bool is_for_put() const;
  bool suits_selected() const;
  bool is_late(const PendingMessage& pending) const {
    return loop_.now() - pending.opened >= SourceCalls::kLate;
  }
  Memory available_memory();
  Entry& add_entry(size_t command_bytes);
  MutableBytes add_payload(uint64_t bytes);
  void start_source_reads(const std::shared_ptr<PendingMessage>& pending);
  /// Returns false if it must wait for a buffer.
  bool move_into_pool(PendingMessage& pending);
  uint64_t send(PendingMessage& pending);

  EventLoop& loop_;
  disk::Engine& engine_;
  SourceCalls& sources_;
  BufferPool& pool_;
  const std::function<void()> wake_;
  link::Link* link_ = nullptr;
  RateLimit rate_;
  Timer rate_timer_;
  bool payload_held_ = false;
  std::shared_ptr<PendingMessage> current_;
  std::shared_ptr<Transfer> selected_;
  std::deque<std::shared_ptr<PendingMessage>> queue_;
  std::vector<std::weak_ptr<PendingMessage>> lent_;  ///< Those of puts that have a buffer, oldest first.
};

}  // namespace penstock::send
