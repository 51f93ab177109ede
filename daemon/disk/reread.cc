#include "disk/reread.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <future>
#include <iterator>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "base/fd.h"
#include "base/file_hasher.h"
#include "base/sparse.h"
#include "base/units.h"

namespace penstock::disk {
namespace {

constexpr uint64_t kDirectFromBytes = 32 * kMiB;
/// Direct reads have no read-ahead, so it takes several to keep a disk busy.
constexpr size_t kReaders = 4;

struct alignas(4 * kKiB) BlockBuffer {
  std::array<std::byte, kBlockBytes> bytes;
};

Result<std::vector<Block>> hash_blocks(int fd, uint64_t size_bytes, std::span<const uint64_t> indexes,
                                       const GoOn& go_on) {
  const auto buffer = std::make_unique_for_overwrite<BlockBuffer>();
  FileHasher hasher;
  for (const uint64_t index : indexes) {
    TRY(check_wanted(go_on));
    const uint64_t offset = index * kBlockBytes;
    const Bytes wanted = Bytes(buffer->bytes).first(std::min(kBlockBytes, size_bytes - offset));
    const ssize_t count = ::pread(fd, buffer->bytes.data(), kBlockBytes, static_cast<off_t>(offset));
    if (count < 0) return fail_errno("cannot read it");
    if (count < std::ssize(wanted)) return fail(EINVAL, "a direct read came back short");
    hasher.write(offset, wanted);
  }
  return std::move(TRY(hasher.finish(-1)).blocks);
}

/// EINVAL if the file system does not do it.
Result<Checksum> reread_directly(int fd, uint64_t size_bytes, const GoOn& go_on) {
  std::vector<uint64_t> indexes;
  for (const Extent& data : TRY(find_data(fd, size_bytes, go_on))) {
    for (uint64_t index = data.offset / kBlockBytes; index * kBlockBytes < data.end(); ++index) {
      if (indexes.empty() || indexes.back() < index) indexes.push_back(index);
    }
  }
  const int flags = ::fcntl(fd, F_GETFL);
  if (::fcntl(fd, F_SETFL, flags | O_DIRECT) != 0) return fail(EINVAL, "it cannot be read directly");
  std::array<std::future<Result<std::vector<Block>>>, kReaders> parts;
  for (size_t part = 0; part < kReaders; ++part) {
    const size_t first = indexes.size() * part / kReaders;
    const std::span<const uint64_t> own =
        std::span(indexes).subspan(first, indexes.size() * (part + 1) / kReaders - first);
    parts.at(part) = std::async(std::launch::async | std::launch::deferred, hash_blocks, fd, size_bytes, own,
                                std::cref(go_on));
  }
  for (const auto& part : parts) part.wait();
  ::fcntl(fd, F_SETFL, flags);
  Checksum checksum{size_bytes};
  for (auto& part : parts) std::ranges::copy(TRY(part.get()), std::back_inserter(checksum.blocks));
  return checksum;
}

}  // namespace

Result<Checksum> reread(int fd, uint64_t size_bytes, const std::atomic<bool>& cancelled) {
  return checksum_file(fd, size_bytes, [&] { return !cancelled; });
}

Result<Checksum> reread_from_disk(int fd, uint64_t size_bytes, const std::atomic<bool>& cancelled,
                                  std::span<Summer> summers) {
  // Only clean pages can be dropped. A read-only file system has no others, and says so in one of two ways.
  if (Result<> synced = sync_fd(fd);
      !synced && synced.error().code != EROFS && synced.error().code != EINVAL) {
    return fail(std::move(synced.error()));
  }
  ::posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
  if (size_bytes >= kDirectFromBytes && summers.empty()) {
    Result<Checksum> checksum = reread_directly(fd, size_bytes, [&] { return !cancelled; });
    if (checksum || checksum.error().code != EINVAL) return checksum;
  }
  Result<Checksum> checksum = read_into(summers, fd, 0, size_bytes, [&] { return !cancelled; });
  ::posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
  return checksum;
}

}  // namespace penstock::disk
