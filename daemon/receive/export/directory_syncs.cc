#include "receive/export/directory_syncs.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/clock.h"
#include "base/fd.h"
#include "base/mutex.h"
#include "base/path.h"
#include "base/result.h"
#include "receive/export/directory.h"
#include "receive/export/lenders.h"

namespace penstock::receive {
namespace {

/// Forgetting costs only a sync for each directory still in use.
constexpr size_t kMaxSyncedEntries = 8192;
/// The kernel walks a path from its start at each look, so a long one is taken in pieces of so many names.
constexpr int kNamesInPiece = 8;

Result<> sync_directory(int fd) {
  // A file system that has no directory sync, or no writes, has nothing to flush.
  if (::fsync(fd) == 0 || errno == EINVAL) return {};
  return fail_errno("cannot sync its directory");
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
  const std::string_view name = name_of(child.path());
  const std::optional<Incarnation> incarnation = incarnation_at(child.fd(), "");
  if (incarnation && is_synced(parent.id(), name, *incarnation)) return {};
  // No run of ours can have made an entry in a directory that we may not write to.
  if (Result<> synced = join(parent); !synced) {
    if (parent.is_lent()) return synced;
    const bool is_shut_out = ::faccessat(parent.fd(), ".", W_OK, AT_EACCESS) != 0 && errno == EACCES;
    return is_shut_out ? Result<>() : synced;
  }
  const Lock lock(mutex_);
  if (synced_entries_.size() >= kMaxSyncedEntries) synced_entries_.clear();
  if (incarnation && epoch == epoch_) synced_entries_[{parent.id(), std::string(name)}] = *incarnation;
  return {};
}

DirectorySyncs::Prefix DirectorySyncs::synced_prefix(const Directory& root, std::string_view path) {
  Prefix prefix{.id = root.id()};
  Fd base;
  std::string piece;
  int names = 0;
  for (std::string_view rest = path; !rest.empty(); ++names) {
    if (names > 0 && names % kNamesInPiece == 0) {
      Fd next(::openat(base ? base.get() : root.fd(), piece.c_str(),
                       O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
      if (!next) break;
      base = std::move(next);
      piece.clear();
    }
    const std::string_view name = pop_component(rest);
    if (!piece.empty()) piece += '/';
    piece += name;
    const std::optional<Incarnation> child = incarnation_at(base ? base.get() : root.fd(), piece.c_str());
    if (!child || !is_synced(prefix.id, name, *child)) break;
    prefix = {{path.begin(), name.end()}, child->id};
  }
  return prefix;
}

std::optional<DirectorySyncs::Incarnation> DirectorySyncs::incarnation_at(int directory, const char* path) {
  constexpr unsigned kWanted = STATX_TYPE | STATX_INO | STATX_BTIME;
  struct statx status{};
  if (::statx(directory, path, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, kWanted, &status) != 0 ||
      (status.stx_mask & kWanted) != kWanted || !S_ISDIR(status.stx_mode)) {
    return std::nullopt;
  }
  return Incarnation{{makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino},
                     to_ns({status.stx_btime.tv_sec, status.stx_btime.tv_nsec})};
}

bool DirectorySyncs::is_synced(FileId parent, std::string_view name, const Incarnation& child) {
  const Lock lock(mutex_);
  const auto found = synced_entries_.find({parent, std::string(name)});
  return found != synced_entries_.end() && found->second == child;
}

uint64_t DirectorySyncs::epoch() {
  const Lock lock(mutex_);
  return epoch_;
}

void DirectorySyncs::forget(const Entry& entry) {
  const Lock lock(mutex_);
  ++epoch_;
  synced_entries_.erase({entry.directory.id(), entry.name});
}

}  // namespace penstock::receive
