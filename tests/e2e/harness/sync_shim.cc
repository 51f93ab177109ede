// Preloaded into a daemon to break its fsync and fdatasync calls, as PENSTOCK_SYNC_FAULT says:
//
//   skip-file       does nothing for regular files, and reports success
//   skip-directory  the same for directories
//   fail-once       damages the first file with data, as a lost write would, and reports EIO once
//   slow            takes three seconds for each regular file

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <string>
#include <string_view>
#include <thread>

namespace {

// The file is opened again because `fd` may be for direct I/O.
void damage(int fd) {
  const int again = ::open(("/proc/self/fd/" + std::to_string(fd)).c_str(), O_WRONLY | O_CLOEXEC);
  if (::pwrite(again, "lost", 4, 0) != 4) std::abort();
  ::close(again);
}

int sync_with_fault(long call, int fd) {
  static const char* const setting = ::secure_getenv("PENSTOCK_SYNC_FAULT");
  static std::atomic<bool> has_failed = false;
  const std::string_view fault = setting != nullptr ? setting : "";

  struct stat status = {};
  if (::fstat(fd, &status) != 0) return -1;
  const bool is_file = S_ISREG(status.st_mode);
  if (fault == (is_file ? "skip-file" : "skip-directory")) return 0;
  if (fault == "slow" && is_file) std::this_thread::sleep_for(std::chrono::seconds(3));
  if (fault == "fail-once" && is_file && status.st_size > 0 && !has_failed.exchange(true)) {
    damage(fd);
    errno = EIO;
    return -1;
  }
  return static_cast<int>(::syscall(call, fd));
}

}  // namespace

extern "C" int fsync(int fd) { return sync_with_fault(SYS_fsync, fd); }
extern "C" int fdatasync(int fildes) { return sync_with_fault(SYS_fdatasync, fildes); }
