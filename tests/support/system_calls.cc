#include "support/system_calls.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <mutex>
#include <optional>

namespace penstock::testing {
namespace {

struct TapState {
  std::mutex mutex;
  std::optional<Tap::Options> options;
  std::vector<std::string> calls;
};

TapState& tap_state() {
  static TapState state;
  return state;
}

Tap::Options tap_options() {
  const std::lock_guard lock(tap_state().mutex);
  return tap_state().options.value_or(Tap::Options());
}

int record_call(long result, std::string call) {
  const std::lock_guard lock(tap_state().mutex);
  if (result == 0 && tap_state().options) tap_state().calls.push_back(std::move(call));
  return static_cast<int>(result);
}

int fail_call(int code) {
  errno = code;
  return -1;
}

std::string place_of(int fd) {
  std::string path(4096, '\0');
  const ssize_t length =
      ::readlink(("/proc/self/fd/" + std::to_string(fd)).c_str(), path.data(), path.size());
  path.resize(length < 0 ? 0 : length);
  return path;
}

int tapped_sync(long number, int fd) {
  const std::string path = place_of(fd);
  if (path.ends_with("/state") || path.find("/state/") != std::string::npos) {
    return static_cast<int>(::syscall(number, fd));
  }
  const Tap::OnSync on_sync = tap_options().on_sync;
  if (const int code = on_sync ? on_sync(path) : 0; code != 0) return fail_call(code);
  const std::string call = "sync " + path;
  return record_call(::syscall(number, fd), call);
}

}  // namespace

Tap::Tap(Options options) {
  const std::lock_guard lock(tap_state().mutex);
  tap_state().options = std::move(options);
  tap_state().calls.clear();
}

Tap::~Tap() {
  const std::lock_guard lock(tap_state().mutex);
  tap_state().options.reset();
}

std::vector<std::string> Tap::calls() const {
  const std::lock_guard lock(tap_state().mutex);
  return tap_state().calls;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved.

extern "C" int fsync(int fd) { return tapped_sync(SYS_fsync, fd); }
extern "C" int fdatasync(int fd) { return tapped_sync(SYS_fdatasync, fd); }

extern "C" int syncfs(int fd) noexcept {
  const std::function<int()> on_syncfs = tap_options().on_syncfs;
  int code = 0;
  if (on_syncfs) code = on_syncfs();
  if (code != 0) return fail_call(code);
  const std::string call = "syncfs " + place_of(fd);
  return record_call(::syscall(SYS_syncfs, fd), call);
}

extern "C" int fstatfs(int fd, struct statfs* system) noexcept {
  if (::syscall(SYS_fstatfs, fd, system) != 0) return -1;
  if (const auto kind = tap_options().file_system) system->f_type = static_cast<uint32_t>(*kind);
  return 0;
}

extern "C" int fchmod(int fd, mode_t mode) noexcept {
  const long result = ::syscall(SYS_fchmod, fd, mode);
  if (result != 0 || tap_options().file_system != FileSystemKind::lustre) return static_cast<int>(result);
  return record_call(result, "chmod " + place_of(fd));
}

extern "C" int renameat2(int from_directory, const char* from, int to_directory, const char* to,
                         unsigned flags) noexcept {
  if (flags != 0 && tap_options().plain_file_system) return fail_call(EINVAL);
  const std::string call = std::string("rename ") + to;
  const std::function<void()> after = tap_options().after_rename;
  const int result =
      record_call(::syscall(SYS_renameat2, from_directory, from, to_directory, to, flags), call);
  if (result == 0 && after) after();
  return result;
}

extern "C" int fallocate(int fd, int mode, off_t offset, off_t length) {
  if (tap_options().plain_file_system) return fail_call(EOPNOTSUPP);
  return static_cast<int>(::syscall(SYS_fallocate, fd, mode, offset, length));
}

extern "C" ssize_t pwrite(int fd, const void* data, size_t bytes, off_t offset) {
  if (const std::function<void()> before = tap_options().before_write) before();
  if (tap_options().refuses_direct_writes && (::fcntl(fd, F_GETFL) & O_DIRECT) != 0) {
    record_call(0, "refuse");
    return fail_call(EINVAL);
  }
  return ::syscall(SYS_pwrite64, fd, data, bytes, offset);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace penstock::testing
