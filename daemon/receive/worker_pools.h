#pragma once

#include <cstdint>
#include <memory>

#include "base/event_loop.h"
#include "base/fd.h"
#include "disk/engine.h"
#include "disk/workers.h"

namespace penstock::receive {

/// All that waits for one export's file system, shared with no other export. It belongs to the receiver's
/// loop. Destruction waits for the work that is out and drops its callbacks.
class WorkerPools {
 public:
  WorkerPools(EventLoop& loop, std::unique_ptr<disk::Engine> engine, size_t commit_threads);

  /// For short calls. It never waits for a sync, so received buffers may wait for it.
  disk::Workers& writing() { return writing_; }
  /// For whatever syncs.
  disk::Workers& committing() { return committing_; }
  /// For reading whole files.
  disk::Workers& reading() { return reading_; }
  /// For looks and listings, and what is fetched by its fingerprint: somebody is waiting for each.
  disk::Workers& browsing() { return browsing_; }
  /// For sums of received bytes, which need only the processor.
  disk::Workers& summing() { return summing_; }

  /// As in disk::Engine.
  void read(int fd, MutableBytes out, uint64_t offset, disk::Engine::Done done);
  void write(int fd, Bytes data, uint64_t offset, disk::Engine::Done done);

  /// Call it once a second. Returns whether the file system has stopped answering. Time is counted in these
  /// calls, so that a pause of the whole process is not blamed on the file system.
  bool tick();

 private:
  /// Requests of one direction. They queue, so what counts is the time since any of them finished.
  struct Flow {
    disk::Engine::Done watch(disk::Engine::Done done);
    size_t tick();

    size_t out = 0;
    size_t still_ticks = 0;
  };

  disk::Workers writing_;
  disk::Workers committing_;
  disk::Workers reading_;
  disk::Workers browsing_;
  disk::Workers summing_;
  Flow reads_;
  Flow writes_;
  const std::unique_ptr<disk::Engine> engine_;
};

}  // namespace penstock::receive
