// Preloaded so that every file system seems to be of the type in PENSTOCK_FILE_SYSTEM, a number of statfs(2).
// With PENSTOCK_SYNCS set to a path, each fsync() adds a line with the path of its descriptor to that file.

#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace {

std::string place_of(int fd) { return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd)); }

}  // namespace

extern "C" int fstatfs(int fildes, struct statfs* buf) noexcept {
  if (::syscall(SYS_fstatfs, fildes, buf) != 0) return -1;
  if (!place_of(fildes).starts_with("/memfd:"))
    buf->f_type = std::strtol(::secure_getenv("PENSTOCK_FILE_SYSTEM"), nullptr, 0);
  return 0;
}

extern "C" int fsync(int fd) {
  if (const char* const list = ::secure_getenv("PENSTOCK_SYNCS"))
    std::ofstream(list, std::ios::app) << place_of(fd) + '\n';
  return static_cast<int>(::syscall(SYS_fsync, fd));
}
