#include "fuse/request_buffer.h"

#include <linux/fuse.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

#include "base/result.h"
#include "base/units.h"
#include "fuse/request.h"

namespace penstock::fuse {
namespace {

constexpr size_t kWriteHeadBytes = sizeof(fuse_in_header) + sizeof(fuse_write_in);

}  // namespace

// No request is longer than the longest write, which needs less than a huge page.
RequestBuffer::RequestBuffer(bool wants_huge_page) {
  static_assert(kMaxWriteBytes <= kHugePageBytes / 2);
  void* const memory =
      ::mmap(nullptr, 2 * kHugePageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  mapping_ = {static_cast<std::byte*>(memory), 2 * kHugePageBytes};
  const auto address = reinterpret_cast<uintptr_t>(memory);
  const MutableBytes page = mapping_.subspan(round_up(address, kHugePageBytes) - address, kHugePageBytes);
  ::madvise(page.data(), page.size(), wants_huge_page ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  start_ = &page[::sysconf(_SC_PAGESIZE) - kWriteHeadBytes];
}

RequestBuffer::~RequestBuffer() { ::munmap(mapping_.data(), mapping_.size()); }

}  // namespace penstock::fuse
