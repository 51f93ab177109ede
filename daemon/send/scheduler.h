#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/buffer_pool.h"
#include "base/event_loop.h"
#include "base/result.h"
#include "base/wakeup.h"
#include "disk/engine.h"
#include "disk/workers.h"
#include "link/link.h"
#include "send/lanes.h"
#include "send/message_packer.h"
#include "send/source_calls.h"
#include "send/transfers/question.h"
#include "send/transfers/transfer.h"
#include "spool/api/outbox.h"
#include "spool/api/types.h"
#include "wire/messages.h"

namespace penstock::send {

/// Turns the work of an outbox into transfers, and carries them over whatever link it is lent. It belongs to
/// the sender's loop. Destruction finishes the operations that are out as interrupted.
class Scheduler final : private TransferContext {
 public:
  /// Any thread may read these.
  struct Totals {
    std::atomic<uint64_t> sent_bytes = 0;
    std::atomic<uint64_t> fetched_bytes = 0;
    std::atomic<uint64_t> mismatches = 0;
  };

  /// `moved` is called after each round of work, and may take the link away.
  Scheduler(EventLoop& loop, BufferPool& send_pool, std::unique_ptr<disk::Engine> engine,
            spool::Outbox& outbox, std::function<void()> moved, size_t workers = 1);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler() override;

  /// Lends it a link that has been welcomed.
  void use(link::Link& link);
  /// Takes the link back. The transfers go on over the next one; call it only when is_ready_to_yield().
  void suspend();
  /// Takes the link back, if it has one, and interrupts the operations.
  void interrupt();

  /// Looks for new operations and cancellations.
  void refresh();
  /// The link has more credits.
  void wake();
  /// An error is a breach of the protocol, and should end the link.
  Result<> handle(const std::vector<wire::Command>& commands, link::Message message);

  /// Sends a request that is not the outbox's, on this link only. One at a time.
  void ask(wire::Request request, OnAnswer on_answer);

  /// Starts to yield unasked, unless that would hold work up. Returns whether it has.
  bool offer_to_yield();
  /// Whether others wait for a window, and this link has nothing on its way.
  bool is_in_the_way() const { return others_wait_ && urgent_.empty() && packer_.is_empty(); }
  /// Whether the link is being yielded, and nothing more is due.
  bool is_ready_to_yield() const;
  bool has_operations() const { return !operations_.empty(); }
  void set_rate_limit(uint64_t bytes_per_second);
  const Totals& totals() const { return totals_; }
  /// Any thread may call this.
  std::string source_problem() const { return sources_.problem(); }

  /// Finishes the operations as interrupted; only destruction may follow. Returns false if a source that
  /// hangs may yet write to the send pool.
  bool stop();

 private:
  spool::Outbox& outbox() override { return outbox_; }
  disk::Engine& engine() override { return *engine_; }
  disk::Workers& workers() override { return *workers_; }
  disk::Workers* copiers() override { return copiers_.get(); }
  SourceCalls& sources() override { return sources_; }
  void enqueue(Transfer& transfer) override;
  uint64_t expect(Transfer& transfer) override;
  void forget(uint64_t request_id) override { expected_.erase(request_id); }
  void send_soon(wire::Command command) override;
  void finish(OperationTransfer& transfer, spool::Outcome outcome) override;
  void hand_over(std::shared_ptr<OperationTransfer> successor) override;

  std::shared_ptr<OperationTransfer> transfer_for(spool::Operation operation);
  void start(spool::Operation operation);
  void end_batches(spool::Id version);
  void find_cancelled();
  void send_messages();
  void start_yielding();
  /// Adds the rest of the blocks that are partly sent. Returns whether there was any.
  bool round_off();
  void release_link();
  std::shared_ptr<Transfer> expecting(uint64_t request_id) const;
  /// A copy, since a transfer may finish in any call to it.
  std::vector<std::shared_ptr<OperationTransfer>> operations() const;

  BufferPool& send_pool_;
  spool::Outbox& outbox_;
  const std::function<void()> moved_;
  Totals totals_;
  Wakeup buffer_returned_;
  Timer send_timer_;
  Timer cancel_timer_;
  std::unique_ptr<disk::Engine> engine_;
  std::optional<disk::Workers> workers_;
  std::unique_ptr<disk::Workers> copiers_;
  SourceCalls sources_;
  MessagePacker packer_;
  Lanes lanes_;
  bool has_link_ = false;
  bool others_wait_ = false;
  bool yielding_ = false;
  bool rounding_off_ = false;
  /// While it yields: those that may have sent part of a block.
  std::vector<std::shared_ptr<OperationTransfer>> unrounded_;

  std::map<spool::Id, std::shared_ptr<OperationTransfer>> operations_;
  std::map<spool::Id, std::shared_ptr<OperationTransfer>> batches_;  ///< Those of `operations_` that are.
  std::unordered_map<uint64_t, std::shared_ptr<Transfer>> expected_;
  std::shared_ptr<Transfer> question_;
  uint64_t next_request_id_ = 1;
  /// Yet to be sent. Unlike the following, it means nothing on another link.
  std::optional<wire::Pong> pong_;
  std::deque<wire::Command> urgent_;
};

}  // namespace penstock::send
