#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "base/thread_pool.h"
#include "spool/api/outbox.h"
#include "spool/queue/planner.h"

namespace penstock::spool {

/// The large drafts whose finished blocks may go ahead to the destination. Thread-safe.
class Previews {
 public:
  /// Below this size a file is sent quickly enough after its close.
  static constexpr uint64_t kLeastBytes = 8 * kMiB;

  /// Takes a draft on, unless all places are taken.
  bool offer(Id version, std::shared_ptr<const Fd> data);
  void add_block(Id version, Block block);
  /// Whether blocks will lie for a while before they are read: sending is paused, or the peer is failing.
  void set_stalled(bool stalled) { stalled_ = stalled; }

  /// In a transaction: lists the offered drafts whose directory is at the destination, and drops those that
  /// are moved, held, delivered or gone. Returns whether the list changed.
  bool review(Rows& rows, Tree& tree, Planner& planner);

  bool empty() const;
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

  void shed_cache(Entry& entry, uint64_t cold_bytes);

  mutable std::mutex mutex_;
  std::map<Id, Entry> entries_;
  std::atomic<bool> stalled_ = false;
  std::atomic<bool> shedding_ = false;
  ThreadPool shedder_{"spool-shed", 1};
};

}  // namespace penstock::spool
