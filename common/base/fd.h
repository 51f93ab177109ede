#pragma once

#include <fcntl.h>
#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/clock.h"
#include "base/result.h"

namespace penstock {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string_view text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept;
  ~Fd();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }

  /// Closes and reports the outcome: NFS delivers write errors as late as this.
  Result<> close();

 private:
  int fd_ = -1;
};

/// openat(2) with O_CLOEXEC.
Result<Fd> open_at(int directory, const std::string& path, int flags, mode_t mode = 0);
inline Result<Fd> open_path(const std::string& path, int flags, mode_t mode = 0) {
  return open_at(AT_FDCWD, path, flags, mode);
}

/// A path for calls that take no descriptor, or no O_PATH one. It leads to that very object, even a symbolic
/// link.
inline std::string path_of_descriptor(int fd) { return fmt::format("/proc/self/fd/{}", fd); }

/// Fills `out`. Meeting the end of the file first is the error ENODATA.
Result<> read_at(int fd, MutableBytes out, uint64_t offset);
Result<> write_at(int fd, Bytes data, uint64_t offset);

/// One read from a pipe or the like: how many bytes, which is 0 at its end; or nothing if none came in time.
Result<std::optional<size_t>> read_within(int fd, MutableBytes out, Duration longest);

/// The content of a small file, such as one in /proc, up to `limit_bytes`.
Result<std::string> read_small_file(const std::string& path, size_t limit_bytes = 1 << 20);

/// fsync(2). After a failure the kernel may have dropped the pages, so a second call proves nothing.
Result<> sync_fd(int fd);

/// Creates `path` and its missing parents, and syncs the directory above each one that it creates.
Result<> make_directories(const std::string& path, mode_t mode);

/// Calls `visit` with each name in the directory but "." and "..", until it returns false.
Result<> list_directory(int directory, const std::function<bool(const std::string& name)>& visit);

/// Whether an errno value means that this node is short of something, and says nothing about the file.
inline bool is_shortage(int code) {
  return code == ENOMEM || code == ENOBUFS || code == EMFILE || code == ENFILE || code == EAGAIN;
}

struct Extent {
  uint64_t offset = 0;
  uint64_t length = 0;
  uint64_t end() const { return offset + length; }
};

/// Makes `range` read as zeros, and frees its space. The file keeps its size.
Result<> punch_hole(int fd, Extent range);

/// Copies `range` to the same place in another file, sharing its space where the file system can. A shorter
/// file is the error ENODATA.
Result<> copy_range(int from, int to, Extent range);

/// The first stretch of data in [from, to), or nothing if that range is a hole. Where the file system cannot
/// tell, everything is data. Moves the descriptor's file position. The file system may be wrong: unless a
/// digest checks the result, use find_data().
std::optional<Extent> next_data(int fd, uint64_t from, uint64_t to);

}  // namespace penstock
