#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "base/buffer_pool.h"
#include "base/fd.h"
#include "base/result.h"
#include "link/rdma/cm_id.h"
#include "link/rdma/device.h"

namespace penstock::link::rdma {

/// A reliable queue pair with a completion queue of its own, and the ledger of what it has been given.
///
/// Every request is signalled, and its slot counts as taken until its completion is polled, as on mlx5.
/// Buffers come back from the ledger, never from flushed completions, which not every device delivers.
/// It belongs to its channel's thread until surrender(); after that any thread may destroy it, which may
/// block.
class QueuePair {
 public:
  /// `id` must outlive it.
  static Result<std::unique_ptr<QueuePair>> create(const Verbs& verbs, rdma_cm_id* id,
                                                   std::shared_ptr<Device> device, Context& context);
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  ~QueuePair();

  /// Readable when completions may be waiting.
  int fd() const { return completion_channel_->fd; }
  size_t max_frame_bytes() const { return max_frame_bytes_; }
  size_t mtu_bytes() const { return mtu_bytes_; }
  /// The asynchronous event that broke it, or null.
  const char* fault() const { return fault_; }

  /// Makes room for session frames without a buffer.
  Result<> open();
  /// Posts `buffer`, or the room for one handshake frame if it is empty.
  Result<> post_receive(Buffer buffer);
  Result<> send(OutgoingFrame frame);

  /// Handles all completions and asks to be notified of the next. After an error, only destruction may
  /// follow.
  Result<> poll(const std::function<void(IncomingFrame)>& on_frame);

  /// The buffers that the adapter may still touch. They must be kept until this object is destroyed.
  std::vector<Buffer> surrender();

 private:
  /// Memory that the adapter has been given: a pool buffer or a piece of a ring.
  struct Posted {
    MutableBytes memory;
    Buffer buffer;
    Ring* ring = nullptr;
  };

  QueuePair(const Verbs& verbs, rdma_cm_id* id, std::shared_ptr<Device> device, Context& context)
      : verbs_(verbs), id_(id), context_(context), device_(std::move(device)) {}

  Result<> create_queues();
  Result<> post_backlog();
  Result<> complete(const ibv_wc& completion, const std::function<void(IncomingFrame)>& on_frame);

  const Verbs& verbs_;
  rdma_cm_id* const id_;
  Context& context_;
  size_t max_frame_bytes_ = 0;
  size_t mtu_bytes_ = 0;
  FaultNote fault_ = nullptr;

  std::shared_ptr<Device> device_;
  std::unique_ptr<Ring> handshake_in_;
  std::unique_ptr<Ring> handshake_out_;
  std::unique_ptr<Ring> session_out_;
  Owned<ibv_comp_channel> completion_channel_;
  Owned<ibv_cq> completions_;

  std::deque<OutgoingFrame> backlog_;  ///< Waiting for a slot, or for room in a ring.
  std::deque<Posted> sends_;           ///< Each queue completes in order.
  std::deque<Posted> receives_;
};

}  // namespace penstock::link::rdma
