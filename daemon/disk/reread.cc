#include "disk/reread.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/file_hasher.h"

namespace penstock::disk {

Result<Checksum> reread(int fd, uint64_t size_bytes, const std::atomic<bool>& cancelled) {
  struct stat status{};
  if (::fstat(fd, &status) != 0) return fail_errno("cannot examine the file");
  if (static_cast<uint64_t>(status.st_size) < size_bytes) {
    return fail(ENODATA, "the file has {} of {} bytes", status.st_size, size_bytes);
  }
  FileHasher hasher;
  std::vector<std::byte> memory(std::min(size_bytes, kBlockBytes));
  for (auto data = next_data(fd, 0, size_bytes); data; data = next_data(fd, data->end(), size_bytes)) {
    for (uint64_t offset = data->offset; offset < data->end(); offset += memory.size()) {
      if (cancelled) return fail(ECANCELED, "the file is no longer needed");
      const auto piece = MutableBytes(memory).first(std::min<uint64_t>(memory.size(), data->end() - offset));
      TRY(read_at(fd, piece, offset));
      hasher.write(offset, piece);
    }
  }
  hasher.resize(size_bytes);
  return hasher.finish(fd);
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
