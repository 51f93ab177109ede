#include "spool/store/blobs.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <vector>

#include "base/log.h"
#include "base/sparse.h"
#include "base/text.h"

namespace penstock::spool {
namespace {

/// Freeing a larger file takes long enough to be worth another thread.
constexpr uint64_t kReapAsideBytes = 16 * kMiB;

}  // namespace

std::string Blobs::name_of(Id blob) { return fmt::format("{:016x}", blob); }

Result<Fd> Blobs::create(Id blob) const {
  return open_at(directory_.get(), name_of(blob), O_RDWR | O_CREAT | O_EXCL | O_NOATIME, 0600);
}

Result<Fd> Blobs::create_copy(Id blob, int fd, Extent range) const {
  std::vector<std::byte> data(range.length);
  TRY(read_at(fd, data, range.offset));
  Fd file = TRY(create(blob));
  const Result<> written = write_at(file.get(), data, 0);
  if (written) return file;
  unlink(blob);
  return fail(written.error());
}

Result<Fd> Blobs::open(Id blob, int flags) const { return open_at(directory_.get(), name_of(blob), flags); }

bool Blobs::is_ext4(int fd) {
  struct statfs system{};
  return ::fstatfs(fd, &system) == 0 && system.f_type == EXT4_SUPER_MAGIC;
}

// ext4 would otherwise book each page by itself, which takes as long as copying it. XFS books whole ranges.
void Blobs::foretell_write(int fd, Extent range) const {
  if (is_on_ext4_)
    ::fallocate(fd, FALLOC_FL_KEEP_SIZE, static_cast<off_t>(range.offset), static_cast<off_t>(range.length));
}

Result<> Blobs::sync(int fd) const {
  TRY(sync_fd(fd));
  return sync_fd(directory_.get());
}

Result<> Blobs::rename_durably(Id from, Id to) const {
  if (::renameat(directory_.get(), name_of(from).c_str(), directory_.get(), name_of(to).c_str()) != 0)
    return fail_errno("cannot rename a file in the spool");
  return sync_fd(directory_.get());
}

std::string Blobs::path_of(const std::string& name) const {
  return fmt::format("{}/data/{}", printable(options_.directory), name);
}

void Blobs::unlink_file(const std::string& name) const {
  if (::unlinkat(directory_.get(), name.c_str(), 0) == 0 || errno == ENOENT) return;
  const std::string cause = errno_text(errno);
  log::warning("cannot delete {}: {}. It takes space until the next start.", path_of(name), cause);
}

void Blobs::reap(Id blob, uint64_t bytes) {
  // The kernel frees the pages at the last close.
  Result<Fd> last = bytes > kReapAsideBytes ? open(blob, O_RDONLY) : Fd();
  unlink(blob);
  if (!last || !*last) return;
  ++reaping_;
  reaper_->submit([this, fd = std::move(*last)]() mutable {
    fd = Fd();
    --reaping_;
  });
}

Result<> Blobs::each_on_disk(const std::function<bool(Id)>& visit, const char* suffix) const {
  return list_directory(directory_.get(), [&](std::string_view name) {
    Id id = 0;
    std::from_chars(name.begin(), name.end(), id, 16);
    return name != name_of(id) + suffix || visit(id);
  });
}

bool Blobs::is_out_of_inodes() const {
  struct statvfs disk{};
  return ::fstatvfs(directory_.get(), &disk) == 0 && disk.f_files > 0 && disk.f_favail == 0;
}

uint64_t Blobs::length_of(int fd) {
  struct stat status{};
  return ::fstat(fd, &status) == 0 ? status.st_size : 0;
}

uint64_t Blobs::measure(int fd) {
  struct stat status{};
  if (::fstat(fd, &status) != 0) return 0;
  return round_up(std::min<uint64_t>(status.st_blocks * 512, status.st_size), kPageBytes);
}

uint64_t Blobs::measure(int fd, Extent range) {
  uint64_t bytes = 0;
  for (const Extent& data : data_in(fd, range)) bytes += round_up(data.length, kPageBytes);
  return bytes;
}

uint64_t Blobs::most_bytes_for(const Checksum& content) {
  return std::min(round_up(content.size_bytes, kPageBytes), content.blocks.size() * kBlockBytes);
}

}  // namespace penstock::spool
