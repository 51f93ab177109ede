#pragma once

#include <list>
#include <memory>
#include <optional>

#include "disk/workers.h"
#include "receive/incoming.h"
#include "receive/tally.h"

namespace penstock::receive {

/// A directory that is served, with threads of its own so that a file system that hangs stops no other.
/// It belongs to the receiver's loop.
class Export {
 public:
  static Result<std::unique_ptr<Export>> create(EventLoop& loop, const Options& all, size_t index,
                                                Tally& tally);
  ~Export() { stop(); }

  /// Waits for the blocking work and drops its callbacks. No more may be asked for.
  void stop();

  const ExportOptions& options() const { return options_; }
  std::unique_ptr<Scope> scope_for(const wire::Hello& hello);

  /// For short calls. It never waits for a sync, so received buffers may wait for it.
  disk::Workers& staging() { return crews_->staging; }
  /// For whatever syncs.
  disk::Workers& committing() { return crews_->committing; }
  /// For reading whole files.
  disk::Workers& reading() { return crews_->reading; }

  /// Keeps the digests of a stream whose sender has yielded, for a while, so that it need not be read again.
  void park(std::string temporary_name, std::unique_ptr<Incoming> file);
  std::unique_ptr<Incoming> unpark(const std::string& temporary_name);

 private:
  struct Crews {
    Crews(EventLoop& loop, size_t commit_threads);
    disk::Workers staging;
    disk::Workers committing;
    disk::Workers reading;
  };
  struct Parked {
    std::string temporary_name;
    std::unique_ptr<Incoming> file;
    Instant since;
  };

  Export(EventLoop& loop, const Options& all, size_t index, Tally& tally, std::unique_ptr<Litter> litter);
  void look_after();
  void sweep();
  void evict_oldest();

  EventLoop& loop_;
  const ExportOptions options_;
  const Duration temporary_lifetime_;
  const size_t index_;
  Tally& tally_;
  DirectorySyncs syncs_;
  std::unique_ptr<Litter> litter_;
  std::list<Parked> parked_;
  std::atomic<bool> stopping_ = false;
  Timer care_timer_;
  Timer sweep_timer_;
  std::optional<Crews> crews_;
};

/// The bytes that an ordinary user may still write to an export. The error gives cause and remedy. Blocks.
Result<uint64_t> free_bytes_of(const ExportOptions& options);

}  // namespace penstock::receive
