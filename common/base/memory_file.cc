#include "base/memory_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <vector>

#include "base/file_system_kind.h"
#include "base/linux_abi.h"
#include "base/units.h"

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
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || file_system_of(fd) != FileSystemKind::tmpfs ||
      ::fstat(fd, &status) != 0 || static_cast<uint64_t>(status.st_size) > most_bytes)
    return fail(EINVAL, "the memory is no memfd that is sealed against shrinking, or is too large");
  const auto bytes = static_cast<size_t>(status.st_size);
  // Only what is aligned can be mapped as huge pages.
  const size_t room_bytes = bytes + kHugePageBytes;
  void* const room = ::mmap(nullptr, room_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return fail_errno("cannot map shared memory");
  void* start = room;
  size_t rest_bytes = room_bytes;
  std::align(kHugePageBytes, bytes, start, rest_bytes);
  SharedMemory memory{
      {static_cast<std::byte*>(start), [room, room_bytes](std::byte*) { ::munmap(room, room_bytes); }},
      bytes};
  if (::mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED)
    return fail_errno("cannot map shared memory");
  return memory;
}

void SharedMemory::ask_for_huge_pages() const {
  // Collapsing passes over what has no page at all.
  for (size_t offset = 0; offset < bytes; offset += kHugePageBytes)
    ::madvise(start.get() + offset, 1, linux_abi::kMadvisePopulateWrite);
  ::madvise(start.get(), bytes, linux_abi::kMadviseCollapse);
}

}  // namespace penstock
