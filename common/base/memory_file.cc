#include "base/memory_file.h"

#include <sys/mman.h>

#include <vector>

namespace penstock {

Result<Fd> copy_to_memory(int fd, Extent range) {
  Fd copy(::memfd_create("penstock", MFD_CLOEXEC));
  if (!copy) return fail_errno("cannot make a file in memory");
  std::vector<std::byte> data(range.length);
  TRY(read_at(fd, data, range.offset));
  TRY(write_at(copy.get(), data, 0));
  return copy;
}

}  // namespace penstock
