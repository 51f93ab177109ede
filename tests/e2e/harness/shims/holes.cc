// Preloaded to make the file system wrong about the holes of each file whose path contains
// PENSTOCK_HOLES_PATH:
//
//   PENSTOCK_HOLES_FROM=OFFSET   lseek calls everything from there on a hole
//   PENSTOCK_HOLES_BLOCKS=1      fstat and statx count no blocks for that part either

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <string>
#include <string_view>

namespace {

bool is_affected(int fd) {
  const char* const part = ::secure_getenv("PENSTOCK_HOLES_PATH");
  std::array<char, 4096> path{};
  return part != nullptr &&
         ::readlink(("/proc/self/fd/" + std::to_string(fd)).c_str(), path.data(), path.size() - 1) > 0 &&
         std::string_view(path.data()).find(part) != std::string_view::npos;
}

off_t hole_start() {
  const char* const offset = ::secure_getenv("PENSTOCK_HOLES_FROM");
  return offset == nullptr ? 0 : std::strtoll(offset, nullptr, 10);
}

template <class Count>
void hide_blocks(int fd, Count& blocks) {
  if (::secure_getenv("PENSTOCK_HOLES_BLOCKS") != nullptr && is_affected(fd)) {
    blocks = std::min(blocks, static_cast<Count>(hole_start() / 512));
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved.
extern "C" {

off_t lseek(int fd, off_t offset, int whence) noexcept {
  const off_t truth = ::syscall(SYS_lseek, fd, offset, whence);
  if (truth < 0 || (whence != SEEK_DATA && whence != SEEK_HOLE) || !is_affected(fd)) return truth;
  if (whence == SEEK_HOLE) return std::min(truth, std::max(offset, hole_start()));
  if (truth < hole_start()) return truth;
  errno = ENXIO;
  return -1;
}

int fstat(int fd, struct stat* status) noexcept {
  const auto result = static_cast<int>(::syscall(SYS_fstat, fd, status));
  if (result == 0) hide_blocks(fd, status->st_blocks);
  return result;
}

// What a program that was built for a glibc before 2.33 calls instead.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming,cert-dcl37-c,cert-dcl51-cpp)
int __fxstat(int /*version*/, int fd, struct stat* status) noexcept { return fstat(fd, status); }

int statx(int fd, const char* path, int flags, unsigned mask, struct statx* status) noexcept {
  const auto result = static_cast<int>(::syscall(SYS_statx, fd, path, flags, mask, status));
  if (result == 0 && *path == '\0') hide_blocks(fd, status->stx_blocks);
  return result;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
