#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "base/buffer_pool.h"
#include "base/digest.h"
#include "base/result.h"
#include "disk/engine.h"
#include "disk/workers.h"
#include "send/message_packer.h"
#include "spool/api/outbox.h"
#include "wire/messages.h"

namespace penstock::send {

class Transfer;
class OperationTransfer;

/// Where a transfer waits for room in a message.
enum class Lane {
  quick,    ///< No payload. Goes first.
  small,    ///< First come, first served.
  large,    ///< A message each in turn. Together they get as many bytes as the small lane.
  leaving,  ///< Batches for which a writer waits. First come, first served, in turn with the large lane.
  ahead,    ///< Other batches. First come, first served, with only what the others leave.
};
constexpr size_t kLaneCount = 5;

/// What a transfer may ask of the sender.
class TransferContext {
 public:
  virtual ~TransferContext() = default;

  virtual spool::Outbox& outbox() = 0;
  virtual disk::Engine& engine() = 0;
  virtual disk::Workers& workers() = 0;
  /// For short work on a payload, which holds a credit meanwhile. Null if the loop is the only worker.
  virtual disk::Workers* copiers() = 0;
  virtual SourceCalls& sources() = 0;

  /// Has Transfer::fill() called until it returns Fill::finished.
  virtual void enqueue(Transfer& transfer) = 0;
  /// Returns a new request id, and routes its replies to `transfer` until the Answer or forget().
  virtual uint64_t expect(Transfer& transfer) = 0;
  virtual void forget(uint64_t request_id) = 0;
  /// Sends a command that ends something, ahead of everything that is not yet packed, on this link or the
  /// next.
  virtual void send_soon(wire::Command command) = 0;

  virtual void finish(OperationTransfer& transfer, spool::Outcome outcome) = 0;
  /// Lets `successor` carry on with its operation.
  virtual void hand_over(std::shared_ptr<OperationTransfer> successor) = 0;
};

/// An operation on its way. It belongs to the sender's loop. Callbacks keep it alive, so it may
/// outlast its part: they check is_over().
class Transfer : public std::enable_shared_from_this<Transfer> {
 public:
  enum class Fill {
    finished,  ///< Nothing more to add, until it enqueues itself again.
    blocked,   ///< By the message's size, the pool, the rate limit or a pause.
  };

  Transfer(TransferContext& context, Lane lane) : context_(context), lane_(lane) {}
  virtual ~Transfer() = default;

  Lane lane() const { return lane_; }
  bool is_over() const { return over_; }
  /// For a `put`, the file system of its source, which may be touched only through SourceCalls.
  std::optional<uint64_t> source_device() const { return source_device_; }

  /// Adds what it can to the open message.
  virtual Fill fill(MessagePacker& packer) = 0;
  virtual void on_answer(const wire::Answer& answer) = 0;
  /// An error from these two is a breach of the protocol.
  virtual Result<> on_inventory(const wire::Inventory& inventory);
  virtual Result<> on_data(const wire::Data& data, const std::shared_ptr<const Buffer>& payload);

  /// Whether a reply is due, so that the link cannot be yielded yet.
  virtual bool awaits_reply() const = 0;
  /// If yielding now would waste part of a block, adds the rest of that block and returns true.
  virtual bool round_off(MessagePacker& /*packer*/) { return false; }
  /// The link is gone, and the transfer is to go on over the next. No reply was due.
  virtual void suspend() {}

  bool is_queued = false;  ///< For Lanes.

 protected:
  template <class Self>
  std::shared_ptr<Self> keep(Self* self) {
    return {shared_from_this(), self};
  }

  TransferContext& context_;
  std::atomic<bool> over_ = false;  ///< Also tells long reads on other threads to give up.
  std::optional<uint64_t> source_device_;

 private:
  const Lane lane_;
};

/// The transfer of one operation, which it finishes exactly once or hands over.
class OperationTransfer : public Transfer {
 public:
  OperationTransfer(TransferContext& context, Lane lane, spool::Operation operation);

  const spool::Operation& operation() const { return operation_; }
  bool is_cancelled() const { return operation_.progress && operation_.progress->cancelled; }

  /// Call, as often as you like, once is_cancelled().
  virtual void cancel();
  /// The link is lost: finish as interrupted, as soon as that is safe.
  virtual void interrupt() { finish(spool::Outcome::Kind::interrupted); }
  /// Gives the operation back, to be tried again shortly. No End or whole Request may have left.
  virtual void postpone(Error cause) { finish(spool::Outcome::Kind::postponed, std::move(cause)); }
  /// The sender is ending, and its disk operations have stopped.
  void abort() { finish(spool::Outcome::Kind::interrupted); }

 protected:
  wire::Request make_request(uint64_t id) const;
  /// Finishes the operation if this fails.
  std::optional<spool::Content> open_content();
  void report_progress(uint64_t done_bytes) const;
  void finish(spool::Outcome outcome);
  void finish(spool::Outcome::Kind kind, Error error = {}) { finish(spool::Outcome{kind, std::move(error)}); }
  /// As `done` or `refused`.
  void finish(const wire::Answer& answer, std::optional<Checksum> checksum = {}, bool skipped_holes = false);

  const spool::Operation operation_;

 private:
  uint64_t source_inode_ = 0;
};

/// A read error as the reason why an operation fails.
Error unreadable(const Error& cause);

/// The outcome of a `file` whose content fails with `cause`: a shortage on this node is no damage.
spool::Outcome::Kind kind_of_failure(const Error& cause);

/// The outcome of a read, explained by a change of the content if there was one.
Result<> explain_read(const Result<>& read, const Result<>& unchanged);

}  // namespace penstock::send
