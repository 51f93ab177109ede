#include "library/writers.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/fd.h"
#include "base/file_system_kind.h"

namespace penstock::client {

bool is_on_local_disk(int fd) {
  constexpr std::array kLocal = {FileSystemKind::ext4, FileSystemKind::xfs,   FileSystemKind::btrfs,
                                 FileSystemKind::f2fs, FileSystemKind::tmpfs, FileSystemKind::overlay,
                                 FileSystemKind::zfs};
  return std::ranges::find(kLocal, file_system_of(fd)) != kLocal.end();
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
