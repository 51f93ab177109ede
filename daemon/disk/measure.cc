#include "disk/measure.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>
#include <functional>
#include <future>
#include <memory>
#include <vector>

#include "base/digest.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/units.h"

namespace penstock::disk {
namespace {

/// More than the default window, so that a disk which needs a larger one shows it.
constexpr size_t kBlocksAtOnce = 32;

struct alignas(4 * kKiB) AlignedBlock {
  std::array<std::byte, kBlockBytes> bytes;
};
using Move = std::function<Result<>(MutableBytes block, uint64_t offset)>;

Result<> move_blocks(int fd, uint64_t size_bytes, const GoOn& go_on, const Move& move) {
  const std::string noise = random_bytes(kBlockBytes);
  std::atomic<uint64_t> next_offset = 0;
  const auto work = [&]() -> Result<> {
    const auto block = std::make_unique_for_overwrite<AlignedBlock>();
    std::memcpy(block->bytes.data(), noise.data(), noise.size());
    for (uint64_t offset = 0; (offset = next_offset.fetch_add(kBlockBytes)) < size_bytes;) {
      TRY(check_wanted(go_on));
      TRY(move(block->bytes, offset));
    }
    return {};
  };
  const int flags = ::fcntl(fd, F_GETFL);
  ::fcntl(fd, F_SETFL, flags | O_DIRECT);
  std::vector<std::future<Result<>>> others(kBlocksAtOnce - 1);
  for (auto& other : others) other = std::async(std::launch::async | std::launch::deferred, work);
  Result<> outcome = work();
  for (auto& other : others) {
    if (Result<> moved = other.get(); outcome) outcome = std::move(moved);
  }
  ::fcntl(fd, F_SETFL, flags);
  return outcome;
}

}  // namespace

Result<> write_noise(int fd, uint64_t size_bytes, const GoOn& go_on) {
  const auto length = static_cast<off_t>(size_bytes);
  if (::ftruncate(fd, length) != 0 ||
      (::fallocate(fd, 0, 0, length) != 0 && (errno == ENOSPC || errno == EDQUOT)))
    return fail_errno("cannot make a file of {}", format_bytes(size_bytes));
  TRY(move_blocks(fd, size_bytes, go_on, [fd](MutableBytes block, uint64_t offset) {
    // No two pages are alike, or a file system could store one for all.
    for (uint64_t at = 0; at < block.size(); at += 4 * kKiB) {
      const uint64_t place = offset + at;
      std::memcpy(&block[at], &place, sizeof place);
    }
    return write_at(fd, block, offset);
  }));
  return sync_fd(fd);
}

Result<> read_uncached(int fd, uint64_t size_bytes, const GoOn& go_on) {
  ::posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
  const Result<> read = move_blocks(fd, size_bytes, go_on, [fd](MutableBytes block, uint64_t offset) {
    return read_at(fd, block, offset);
  });
  ::posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
  return read;
}

}  // namespace penstock::disk
