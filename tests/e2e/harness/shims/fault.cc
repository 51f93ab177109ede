// Preloaded into a daemon to make system calls misbehave, as PENSTOCK_FAULT says:
//
//   skip-file       syncing a regular file does nothing, and reports success
//   skip-directory  the same for directories
//   skip-group      the same for whole file systems
//   fail-once       the first sync of a file with data damages it, as a lost write would, and reports EIO
//   slow            syncing a regular file takes three seconds
//   rebooted        the machine has another boot id
//
// With PENSTOCK_GROUPS set to a path, the machine seems to have no unwritten data, so that small files share
// a syncfs() whatever else runs on it; and each such call adds a byte to that file.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdarg>
#include <cstdlib>
#include <string>
#include <string_view>
#include <thread>

namespace {

std::string_view fault() {
  static const char* const setting = ::secure_getenv("PENSTOCK_FAULT");
  return setting != nullptr ? setting : "";
}

const char* groups_path() { return ::secure_getenv("PENSTOCK_GROUPS"); }

int open_idle_counters() {
  constexpr std::string_view kCounters = "\nnr_dirty 0\nnr_writeback 0\n";
  const int fd = ::memfd_create("vmstat", MFD_CLOEXEC);
  if (::pwrite(fd, kCounters.data(), kCounters.size(), 0) < 0) std::abort();
  return fd;
}

// The file is opened again because `fd` may be for direct I/O.
void damage(int fd) {
  const int again = ::open(("/proc/self/fd/" + std::to_string(fd)).c_str(), O_WRONLY | O_CLOEXEC);
  if (::pwrite(again, "lost", 4, 0) != 4) std::abort();
  ::close(again);
}

int sync_with_fault(long call, int fd) {
  static std::atomic<bool> has_failed = false;
  struct stat status = {};
  if (::fstat(fd, &status) != 0) return -1;
  const bool is_file = S_ISREG(status.st_mode);
  if (fault() == (is_file ? "skip-file" : "skip-directory")) return 0;
  if (fault() == "slow" && is_file) std::this_thread::sleep_for(std::chrono::seconds(3));
  if (fault() == "fail-once" && is_file && status.st_size > 0 && !has_failed.exchange(true)) {
    damage(fd);
    errno = EIO;
    return -1;
  }
  return static_cast<int>(::syscall(call, fd));
}

}  // namespace

extern "C" int fsync(int fd) { return sync_with_fault(SYS_fsync, fd); }
extern "C" int fdatasync(int fildes) { return sync_with_fault(SYS_fdatasync, fildes); }

extern "C" int syncfs(int fd) noexcept {
  if (groups_path() != nullptr) {
    const int counter = ::open(groups_path(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
    if (::write(counter, ".", 1) != 1) std::abort();
    ::close(counter);
  }
  if (fault() == "skip-group") return 0;
  return static_cast<int>(::syscall(SYS_syncfs, fd));
}

extern "C" int openat(int fd, const char* file, int oflag, ...) {
  va_list arguments;
  va_start(arguments, oflag);
  const bool has_mode = (oflag & O_CREAT) != 0 || (oflag & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = has_mode ? va_arg(arguments, mode_t) : 0;
  va_end(arguments);
  if (groups_path() != nullptr && std::string_view(file) == "/proc/vmstat") return open_idle_counters();
  if (fault() == "rebooted" && std::string_view(file) == "/proc/sys/kernel/random/boot_id") {
    file = "/proc/sys/kernel/random/uuid";
  }
  return static_cast<int>(::syscall(SYS_openat, fd, file, oflag, mode));
}
