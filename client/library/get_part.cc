#include "library/get_part.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>

#include "base/file_hasher.h"
#include "base/name_sync.h"
#include "base/page_cache.h"
#include "base/path.h"
#include "base/sparse.h"
#include "base/text.h"

namespace penstock::client {
namespace {

/// Below this, filling the page cache costs little, and whoever gets a file is about to read it.
constexpr uint64_t kPastCacheFromBytes = 64 * kMiB;

std::string part_name_for(std::string_view name) {
  constexpr size_t kMostKeptBytes = 200;
  Hash hash;
  hash.update(bytes_of(name));
  return fmt::format(".{}{}.penstock-part", name.substr(0, kMostKeptBytes),
                     name.size() > kMostKeptBytes ? hash.digest().hex() : "");
}

std::string directory_of(const std::string& path) { return std::string(parent_of(path)) + '/'; }

}  // namespace

Result<Part> Part::open(const std::string& target, uint64_t size_bytes, bool is_dense) {
  Part part;
  part.target_ = target;
  part.name_ = part_name_for(name_of(target));
  part.size_bytes_ = size_bytes;
  part.directory_ = TRY(open_path(directory_of(target), O_PATH | O_DIRECTORY));
  const int directory = part.directory_.get();
  const char* const name = part.name_.c_str();
  const std::string shown = printable(directory_of(target) + part.name_);

  struct stat status{};
  const bool was_there = ::fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
  // One that had got as far as its permissions may not let its owner in.
  if (was_there && S_ISREG(status.st_mode) && status.st_uid == ::geteuid() && (status.st_mode & S_IWUSR) == 0)
    part.remove();
  part.file_ = Fd(
      ::openat(directory, name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC | (was_there ? 0 : O_EXCL), 0600));
  const int file = part.file_.get();
  const auto is_taken = [&] {
    return fail(EBUSY, "another get is writing {}. Wait for that to end.", shown);
  };
  if (file < 0) return errno == EEXIST ? is_taken() : fail_errno("cannot create {}", shown);
  if (::flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return is_taken();
  // The get that had the lock may have given this very file its name.
  struct stat named{};
  if (::fstat(file, &status) != 0 || ::fstatat(directory, name, &named, AT_SYMLINK_NOFOLLOW) != 0 ||
      named.st_ino != status.st_ino)
    return is_taken();
  if (!S_ISREG(status.st_mode) || status.st_nlink != 1 || (was_there && status.st_uid != ::geteuid()))
    return fail(EEXIST, "{} is in the way, and is no part of a get of yours. Remove it.", shown);

  if (::ftruncate(file, static_cast<off_t>(size_bytes)) != 0) return fail_errno("cannot resize {}", shown);

  const uint64_t left_bytes = std::min<uint64_t>(status.st_size, size_bytes);
  if (left_bytes > 0) part.earlier_ = TRY(find_data(file, left_bytes));
  if (size_bytes < kPastCacheFromBytes) return part;
  part.direct_ = Fd(::open(path_of_descriptor(file).c_str(), O_WRONLY | O_DIRECT | O_CLOEXEC));
  // With its space set aside, direct writes to one file run side by side.
  if (is_dense && ::fallocate(file, 0, 0, static_cast<off_t>(size_bytes)) != 0 &&
      (errno == ENOSPC || errno == EDQUOT)) {
    const Failure full = fail_errno("cannot make room for {}", shown);
    if (!was_there) part.remove();
    return full;
  }
  return part;
}

Result<std::vector<Block>> Part::digests_of(Extent range) const {
  return TRY(checksum_extents(file_.get(), range.end(), std::array{range})).blocks;
}

Result<> Part::write(uint64_t offset, Bytes bytes, std::span<const Block> blocks) const {
  std::vector<Extent> data;
  for (const Block& block : blocks) append_extent(data, extent_of_block(block.index, size_bytes_));
  for (const Extent& zeros : without(std::array{Extent{offset, bytes.size()}}, data)) TRY(clear(zeros));
  for (const Extent& range : data) {
    const Bytes piece = bytes.subspan(range.offset - offset, range.length);
    TRY(write_at(direct_ && suits_direct(range.offset, piece) ? direct_.get() : file_.get(), piece,
                 range.offset));
  }
  return {};
}

Result<> Part::clear(Extent range) const {
  for (auto old = first_within(earlier_, range.offset, range.end()); old;
       old = first_within(earlier_, old->end(), range.end()))
    TRY(punch_hole(file_.get(), *old));
  return {};
}

Result<> Part::publish(const struct stat& source) {
  const std::array times = {source.st_atim, source.st_mtim};
  if (::fchmod(file_.get(), source.st_mode & ACCESSPERMS) != 0 || ::futimens(file_.get(), times.data()) != 0)
    return fail_errno("cannot set the mode and times of {}", printable(target_));
  // After a failure the pages may be in the cache and not on the disk, and would pass a later comparison.
  if (Result<> synced = sync_fd(file_.get()); !synced) {
    remove();
    return synced;
  }
  if (::renameat(directory_.get(), name_.c_str(), directory_.get(), std::string(name_of(target_)).c_str()) !=
      0)
    return fail_errno("cannot give {} its name", printable(target_));
  if (names_need_file_sync(directory_.get())) TRY(sync_name_through_file(file_.get()));
  return sync_directory(directory_of(target_));
}

void Part::remove() const { ::unlinkat(directory_.get(), name_.c_str(), 0); }

Result<> sync_directory(const std::string& path) {
  return sync_fd(TRY(open_path(path, O_RDONLY | O_DIRECTORY)).get());
}

}  // namespace penstock::client
