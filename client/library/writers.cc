#include "library/writers.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/fd.h"

namespace penstock::client {

bool is_on_local_disk(int fd) {
  constexpr int64_t kZfsMagic = 0x2fc12fc1;
  constexpr std::array<int64_t, 7> kLocal = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                             F2FS_SUPER_MAGIC, TMPFS_MAGIC,     OVERLAYFS_SUPER_MAGIC,
                                             kZfsMagic};
  struct statfs system{};
  return ::fstatfs(fd, &system) == 0 && std::ranges::find(kLocal, system.f_type) != kLocal.end();
}

Writers writers_of(int fd) {
  // Breaking a lease sends a signal. SIGIO would end this process; SIGURG is ignored.
  if (::fcntl(fd, F_SETSIG, SIGURG) != 0) return Writers::unknown;
  if (::fcntl(fd, F_SETLEASE, F_RDLCK) == 0) {
    ::fcntl(fd, F_SETLEASE, F_UNLCK);
    return Writers::none;
  }
  const int code = errno;
  // NFS refuses leases for reasons of its own.
  if (!is_on_local_disk(fd)) return Writers::unknown;
  return code == EAGAIN ? Writers::some : code == EACCES ? Writers::forbidden : Writers::unknown;
}

Writers writers_of(const std::string& path) {
  const Result<Fd> file = open_path(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW);
  return file ? writers_of(file->get()) : Writers::unknown;
}

}  // namespace penstock::client
