#include "base/file_system_kind.h"

#include <sys/vfs.h>

namespace penstock {

FileSystemKind file_system_of(int fd) {
  struct statfs system{};
  return ::fstatfs(fd, &system) == 0 ? static_cast<FileSystemKind>(system.f_type) : FileSystemKind::unknown;
}

}  // namespace penstock
