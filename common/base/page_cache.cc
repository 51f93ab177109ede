#include "base/page_cache.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/units.h"

namespace penstock {
namespace {

constexpr uint64_t kCacheSamples = 16;

}  // namespace

bool is_cached(int fd, uint64_t offset) {
  const auto page_bytes = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  void* const page = ::mmap(nullptr, page_bytes, PROT_READ, MAP_SHARED, fd,
                            static_cast<off_t>(round_down(offset, page_bytes)));
  if (page == MAP_FAILED) return true;
  unsigned char state = 1;
  ::mincore(page, page_bytes, &state);
  ::munmap(page, page_bytes);
  return (state & 1U) != 0;
}

bool suits_direct(uint64_t offset, Bytes memory) {
  return (offset | memory.size() | reinterpret_cast<uintptr_t>(memory.data())) % (4 * kKiB) == 0;
}

Fd open_if_uncached(int fd, uint64_t size_bytes) {
  uint64_t cached = 0;
  for (uint64_t sample = 0; sample < kCacheSamples; ++sample)
    cached += is_cached(fd, size_bytes / kCacheSamples * sample) ? 1 : 0;
  if (2 * cached >= kCacheSamples) return {};
  // Without O_NONBLOCK it would wait for a lease to be broken.
  Fd direct(::open(path_of_descriptor(fd).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (direct && ::fcntl(direct.get(), F_SETFL, O_DIRECT) != 0) return {};
  return direct;
}

}  // namespace penstock
