#include "base/memory_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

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

Result<Fd> make_shared_memory(size_t bytes) {
  Fd file(::memfd_create("penstock", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ::ftruncate(file.get(), static_cast<off_t>(bytes)) != 0 ||
      ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0)
    return fail_errno("cannot make shared memory");
  return file;
}

Result<SharedMemory> map_shared_memory(int fd, size_t most_bytes) {
  // The seals come first, since only a file in memory has any, and asking another may hang. Touching a huge
  // page that cannot be had would end this process.
  const int seals = ::fcntl(fd, F_GET_SEALS);
  struct stat status{};
  struct statfs system{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || ::fstatfs(fd, &system) != 0 ||
      system.f_type != TMPFS_MAGIC || ::fstat(fd, &status) != 0 ||
      static_cast<uint64_t>(status.st_size) > most_bytes)
    return fail(EINVAL, "the memory is no memfd that is sealed against shrinking, or is too large");
  const auto bytes = static_cast<size_t>(status.st_size);
  void* const start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (start == MAP_FAILED) return fail_errno("cannot map shared memory");
  return SharedMemory{
      {static_cast<std::byte*>(start), [bytes](std::byte* mapped) { ::munmap(mapped, bytes); }}, bytes};
}

}  // namespace penstock
