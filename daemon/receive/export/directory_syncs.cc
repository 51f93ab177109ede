#include "receive/export/directory_syncs.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "base/fd.h"
#include "base/mutex.h"
#include "base/path.h"
#include "base/result.h"
#include "receive/export/directory.h"

namespace penstock::receive {
namespace {

/// Forgetting costs only a sync for each directory still in use.
constexpr size_t kMaxSyncedEntries = 8192;

Result<> sync_directory(int fd) {
  // A file system that has no directory sync, or no writes, has nothing to flush.
  if (::fsync(fd) == 0 || errno == EINVAL) return {};
  return fail_errno("cannot sync its directory");
}

/// Empty if the file system gives no time of birth: an inode number alone may have been reused.
std::string proof_key(const Directory& parent, const Directory& child) {
  struct statx status{};
  if (::statx(child.fd(), "", AT_EMPTY_PATH, STATX_BTIME, &status) != 0) return {};
  if ((status.stx_mask & STATX_BTIME) == 0) return {};
  return fmt::format("{}:{}:{}:{}.{}:{}", parent.id().device, parent.id().inode, child.id().inode,
                     status.stx_btime.tv_sec, status.stx_btime.tv_nsec, name_of(child.path()));
}

}  // namespace

Result<> DirectorySyncs::join(const Directory& directory) {
  // Each opens its own descriptor, so that one user's lack of permission cannot fail another's round.
  const Fd readable = TRY(directory.reopen());
  Lock lock(mutex_);
  Queue& queue = queues_[directory.id()];
  ++queue.members;
  if (!queue.next) queue.next = std::make_shared<Round>();
  const std::shared_ptr<Round> round = queue.next;
  while (!round->result && queue.syncing) queue.round_over.wait(mutex_);
  if (!round->result) {
    queue.syncing = true;
    queue.next.reset();
    lock.unlock();
    Result<> result = sync_directory(readable.get());
    lock.lock();
    round->result = std::move(result);
    queue.syncing = false;
    queue.round_over.notify_all();
  }
  if (--queue.members == 0) queues_.erase(directory.id());
  return *round->result;
}

Result<> DirectorySyncs::sync_entry(const Directory& parent, const Directory& child, uint64_t epoch) {
  std::string key = proof_key(parent, child);
  if (const Lock lock(mutex_); synced_entries_.contains(key)) return {};
  // No run of ours can have made an entry in a directory that we may not write to.
  if (Result<> synced = join(parent); !synced) {
    if (parent.is_lent()) return synced;
    const bool is_shut_out = ::faccessat(parent.fd(), ".", W_OK, AT_EACCESS) != 0 && errno == EACCES;
    return is_shut_out ? Result<>() : synced;
  }
  const Lock lock(mutex_);
  if (synced_entries_.size() >= kMaxSyncedEntries) synced_entries_.clear();
  if (!key.empty() && epoch == epoch_) synced_entries_.insert(std::move(key));
  return {};
}

uint64_t DirectorySyncs::epoch() {
  const Lock lock(mutex_);
  return epoch_;
}

void DirectorySyncs::forget() {
  const Lock lock(mutex_);
  ++epoch_;
  synced_entries_.clear();
}

}  // namespace penstock::receive
