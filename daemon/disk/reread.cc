#include "disk/reread.h"

#include <utility>

#include "base/fd.h"
#include "base/file_hasher.h"

namespace penstock::disk {

Result<Checksum> reread(int fd, uint64_t size_bytes, const std::atomic<bool>& cancelled) {
  return checksum_file(fd, size_bytes, [&] { return !cancelled; });
}

Result<Checksum> reread_from_disk(int fd, uint64_t size_bytes, const std::atomic<bool>& cancelled) {
  // Only clean pages can be dropped. A read-only file system has no others, and says so in one of two ways.
  if (Result<> synced = sync_fd(fd);
      !synced && synced.error().code != EROFS && synced.error().code != EINVAL) {
    return fail(std::move(synced.error()));
  }
  ::posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
  Result<Checksum> checksum = reread(fd, size_bytes, cancelled);
  ::posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
  return checksum;
}

}  // namespace penstock::disk
