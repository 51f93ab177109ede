#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "base/mutex.h"
#include "base/runtime.h"
#include "spool/api/outbox.h"
#include "spool/dispatch/sender_state.h"
#include "spool/ledger/transaction.h"
#include "spool/names/tree.h"
#include "spool/queue/planner.h"

namespace penstock::spool {

/// The large drafts whose finished blocks may go ahead to the destination. Thread-safe.
class Previews {
 public:
  /// Below this size a file is sent quickly enough after its close.
  static constexpr uint64_t kLeastBytes = 8 * kMiB;

  Previews(SenderState& sender, Runtime& runtime)
      : sender_(sender), shedder_(runtime.make_executor("spool-shed", 1)) {}

  /// Takes a draft on, unless all places are taken.
  bool offer(Id version, std::shared_ptr<const Fd> data);
  void add_blocks(Id version, const std::vector<Block>& blocks);
  /// Whether blocks will lie for a while before they are read: sending is paused, or the peer is failing.
  void set_stalled(bool stalled) { stalled_ = stalled; }

  /// Lists the offered drafts whose directory is at the destination, and drops those that
  /// are moved, held, delivered or gone. Returns whether the list changed.
  bool review(Transaction& tx, Tree& tree, Planner& planner);

  std::vector<Preview> listed() const;
  /// The sender is done with the blocks before `first_index`.
  std::vector<Block> blocks(Id version, uint64_t first_index, size_t most);

 private:
  struct Entry {
    Preview preview;
    bool listed = false;
    std::vector<Block> blocks;
    uint64_t shed_bytes = 0;
  };

  void shed_cache(Entry& entry, uint64_t cold_bytes) REQUIRES(mutex_);

  SenderState& sender_;
  mutable Mutex mutex_;
  std::map<Id, Entry> entries_ GUARDED_BY(mutex_);
  std::atomic<bool> stalled_ = false;
  std::atomic<bool> shedding_ = false;
  const std::unique_ptr<Executor> shedder_;
};

}  // namespace penstock::spool
