#include "base/fd.h"

#include <dirent.h>
#include <poll.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/path.h"
#include "base/text.h"

namespace penstock {

Fd& Fd::operator=(Fd&& other) noexcept {
  const Fd old(std::exchange(fd_, other.release()));
  return *this;
}

Fd::~Fd() {
  if (fd_ >= 0) ::close(fd_);
}

Result<> Fd::close() {
  if (fd_ >= 0 && ::close(release()) != 0) return fail_errno("cannot close the file");
  return {};
}

Result<Fd> open_at(int directory, const std::string& path, int flags, mode_t mode) {
  Fd fd(::openat(directory, path.c_str(), flags | O_CLOEXEC, mode));
  if (!fd) return fail_errno("cannot open {}", printable(path));
  return fd;
}

Result<> read_at(int fd, MutableBytes out, uint64_t offset) {
  while (!out.empty()) {
    const ssize_t count = ::pread(fd, out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return fail_errno("cannot read at offset {}", offset);
    if (count == 0) return fail(ENODATA, "the file ends early, at offset {}", offset);
    out = out.subspan(count);
    offset += count;
  }
  return {};
}

Result<> write_at(int fd, Bytes data, uint64_t offset) {
  while (!data.empty()) {
    const ssize_t count = ::pwrite(fd, data.data(), data.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return fail_errno("cannot write at offset {}", offset);
    if (count == 0) return fail(EIO, "the file system took no bytes at offset {}", offset);
    data = data.subspan(count);
    offset += count;
  }
  return {};
}

Result<std::string> read_small_file(const std::string& path, size_t limit_bytes) {
  const Fd fd = TRY(open_path(path, O_RDONLY));
  std::string content;
  std::array<char, 4096> piece;
  while (content.size() <= limit_bytes) {
    const ssize_t count = ::read(fd.get(), piece.data(), piece.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return fail_errno("cannot read {}", printable(path));
    if (count == 0) return content;
    content.append(piece.data(), count);
  }
  return fail(EFBIG, "{} is larger than {} bytes", printable(path), limit_bytes);
}

Result<> sync_fd(int fd) {
  if (::fsync(fd) != 0) return fail_errno("cannot sync to disk");
  return {};
}

Result<> make_directories(const std::string& path, mode_t mode) {
  struct stat existing{};
  if (path.empty() || (::stat(path.c_str(), &existing) == 0 && S_ISDIR(existing.st_mode))) return {};
  const std::string parent(parent_of(path));
  TRY(make_directories(parent, 0755));
  if (::mkdir(path.c_str(), mode) != 0) {
    if (errno == EEXIST && ::stat(path.c_str(), &existing) == 0 && S_ISDIR(existing.st_mode)) return {};
    return fail_errno("cannot create the directory {}", printable(path));
  }
  const char* const top = path.starts_with('/') ? "/" : ".";
  return sync_fd(TRY(open_path(parent.empty() ? top : parent, O_RDONLY | O_DIRECTORY)).get());
}

Result<std::optional<size_t>> read_within(int fd, MutableBytes out, Duration longest) {
  pollfd watched{.fd = fd, .events = POLLIN};
  if (::poll(&watched, 1, static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(longest).count())) <=
      0)
    return std::nullopt;
  const ssize_t count = ::read(fd, out.data(), out.size());
  if (count >= 0) return count;
  if (errno == EINTR || errno == EAGAIN) return std::nullopt;
  return fail_errno("cannot read the input");
}

Result<> list_directory(int directory, const std::function<bool(const std::string& name)>& visit) {
  Fd readable(::openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(readable ? ::fdopendir(readable.get()) : nullptr,
                                                   ::closedir);
  if (!stream) return fail_errno("cannot list the directory");
  readable.release();
  while (true) {
    errno = 0;
    const dirent* const entry = ::readdir(stream.get());  // NOLINT(concurrency-mt-unsafe): our own stream
    if (entry == nullptr && errno != 0) return fail_errno("cannot list the directory");
    if (entry == nullptr) return {};
    const std::string name = entry->d_name;
    if (name != "." && name != ".." && !visit(name)) return {};
  }
}

Result<> punch_hole(int fd, Extent range) {
  if (range.length == 0 ||
      ::fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(range.offset),
                  static_cast<off_t>(range.length)) == 0) {
    return {};
  }
  return fail_errno("cannot punch a hole");
}

Result<> copy_range(int from, int to, Extent range) {
  for (auto in = static_cast<off64_t>(range.offset), out = in; static_cast<uint64_t>(in) < range.end();) {
    ssize_t count = ::copy_file_range(from, &in, to, &out, range.end() - in, 0);
    // That call does not cross file systems.
    if (count < 0 && errno == EXDEV && ::lseek(to, in, SEEK_SET) == in) {
      count = ::sendfile(to, from, &in, range.end() - in);
      out = in;
    }
    if (count < 0) return fail_errno("cannot copy it");
    if (count == 0) return fail(ENODATA, "it ends early");
  }
  return {};
}

std::optional<Extent> next_data(int fd, uint64_t from, uint64_t to) {
  if (from >= to) return std::nullopt;
  const off_t data = ::lseek(fd, static_cast<off_t>(from), SEEK_DATA);
  if (data < 0) return errno == ENXIO ? std::nullopt : std::optional(Extent{from, to - from});
  const auto start = static_cast<uint64_t>(data);
  if (start >= to) return std::nullopt;
  const off_t hole = ::lseek(fd, data, SEEK_HOLE);
  const uint64_t end = hole > data ? std::min(static_cast<uint64_t>(hole), to) : to;
  return Extent{start, end - start};
}

}  // namespace penstock
