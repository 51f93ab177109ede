#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/clock.h"
#include "base/event_loop.h"
#include "base/file_system_kind.h"
#include "base/result.h"
#include "disk/engine.h"
#include "disk/workers.h"
#include "receive/export/directory_syncs.h"
#include "receive/export/export_binding.h"
#include "receive/export/export_options.h"
#include "receive/export/guard.h"
#include "receive/export/mount_record.h"
#include "receive/export/partial_file.h"
#include "receive/export/temporary_sweeper.h"
#include "receive/group_sync_budget.h"
#include "receive/options.h"
#include "receive/stats.h"
#include "receive/worker_pools.h"
#include "wire/messages.h"

namespace penstock::receive {

/// What a look at an export's root tells.
struct ExportState {
  uint64_t free_bytes = 0;  ///< That an ordinary user may still write.
  std::string storage_id;
  FileId anchor;                                         ///< What that stands for.
  FileSystemKind file_system = FileSystemKind::unknown;  ///< Of the anchor.
};

/// A directory that is served, with threads of its own so that a file system that hangs stops no other.
/// It belongs to the receiver's loop.
class Export {
 public:
  static Result<std::unique_ptr<Export>> create(EventLoop& loop, const Options& all, size_t index,
                                                Stats& stats, std::unique_ptr<disk::Engine> engine);
  ~Export() { stop(); }

  /// Waits for the blocking work and drops its callbacks. No more may be asked for.
  void stop();

  const ExportOptions& options() const { return options_; }
  /// For any thread.
  MountRecord& mount_record() { return *mount_record_; }
  /// Brings its status up to date soon.
  void look_again();
  std::unique_ptr<ExportBinding> bind(const wire::Hello& hello);

  WorkerPools& pools() { return *pools_; }
  disk::Workers& writing() { return pools_->writing(); }
  disk::Workers& committing() { return pools_->committing(); }
  disk::Workers& reading() { return pools_->reading(); }

  /// Cause and remedy while the file system does not answer; otherwise empty.
  const std::string& stall() const { return stall_; }
  /// `listener` is called when stall() changes. It should only schedule work.
  void on_stall(std::function<void()> listener) { on_stall_ = std::move(listener); }
  /// For any thread. The error gives cause and remedy. Blocks.
  Result<ExportState> look(std::string_view subdirectory = "") const;
  /// The outcome of a look that is a few seconds old, unless the export is stalled.
  const Result<ExportState>& last_look() const { return last_look_; }

  /// The buffers of the send pool that its fetches have yet to pass on.
  size_t& pieces_in_reading() { return pieces_in_reading_; }

  GroupSyncBudget& group_sync_budget() { return group_sync_budget_; }

  /// For any thread. Blocks.
  Result<Guard> guard(const ExportBinding& binding, uint64_t version) {
    return Guard::take(binding, version, complained_of_guards_);
  }

  Result<Guard> witness(const ExportBinding& binding);

  /// Keeps the digests of a stream whose sender has yielded, for a while, so that it need not be read again.
  void park(std::string temporary_name, std::unique_ptr<PartialFile> file);
  std::unique_ptr<PartialFile> unpark(const std::string& temporary_name);

 private:
  struct Parked {
    std::string temporary_name;
    std::unique_ptr<PartialFile> file;
    Instant since;
  };

  Export(EventLoop& loop, const Options& all, size_t index, Stats& stats,
         std::unique_ptr<TemporarySweeper> sweeper, std::shared_ptr<MountRecord> mount_record,
         std::unique_ptr<disk::Engine> engine);
  void look_after();
  void watch();
  void report();
  void sweep();
  void evict_oldest();

  EventLoop& loop_;
  const ExportOptions options_;
  const Duration temporary_lifetime_;
  const size_t index_;
  Stats& stats_;
  DirectorySyncs syncs_;
  std::unique_ptr<TemporarySweeper> sweeper_;
  const std::shared_ptr<MountRecord> mount_record_;
  std::list<Parked> parked_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> complained_of_guards_ = false;
  bool root_is_swept_ = false;
  Result<ExportState> last_look_;
  std::string stall_;
  std::function<void()> on_stall_;
  size_t pieces_in_reading_ = 0;
  GroupSyncBudget group_sync_budget_;
  Timer watch_timer_;
  Timer care_timer_;
  Timer sweep_timer_;
  std::optional<WorkerPools> pools_;
};

}  // namespace penstock::receive
