#include "receive/worker_pools.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>

#include "base/event_loop.h"
#include "base/fd.h"
#include "base/result.h"
#include "disk/engine.h"

namespace penstock::receive {
namespace {

/// Creating files in one directory takes turns in the kernel, but on a file server each takes a round trip.
constexpr size_t kWritingThreads = 4;
constexpr size_t kReadingThreads = 16;
constexpr size_t kBrowsingThreads = 16;
constexpr size_t kSummingThreads = 32;

constexpr size_t kStallSeconds = 10;
/// A sync on a busy disk may sleep for seconds behind other files' data.
constexpr size_t kSyncStallSeconds = 15;

}  // namespace

WorkerPools::WorkerPools(EventLoop& loop, std::unique_ptr<disk::Engine> engine, size_t commit_threads)
    : writing_(loop, "write", kWritingThreads),
      committing_(loop, "commit", std::max<size_t>(commit_threads, 1)),
      reading_(loop, "reread", kReadingThreads),
      browsing_(loop, "browse", kBrowsingThreads),
      summing_(loop, "sum", kSummingThreads),
      engine_(std::move(engine)) {}

void WorkerPools::read(int fd, MutableBytes out, uint64_t offset, disk::Engine::Done done) {
  engine_->read(fd, out, offset, reads_.watch(std::move(done)));
}

void WorkerPools::write(int fd, Bytes data, uint64_t offset, disk::Engine::Done done) {
  engine_->write(fd, data, offset, writes_.watch(std::move(done)));
}

bool WorkerPools::tick() {
  const size_t short_call = std::max({writing_.tick(), browsing_.tick(), reads_.tick(), writes_.tick()});
  const size_t syncing_call = std::max(committing_.tick(), reading_.tick());
  return short_call >= kStallSeconds || syncing_call >= kSyncStallSeconds;
}

disk::Engine::Done WorkerPools::Flow::watch(disk::Engine::Done done) {
  ++out;
  return [this, done = std::move(done)](Result<> result) {
    --out;
    still_ticks = 0;
    done(std::move(result));
  };
}

size_t WorkerPools::Flow::tick() {
  if (out > 0) ++still_ticks;
  return still_ticks;
}

}  // namespace penstock::receive
