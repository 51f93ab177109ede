#include "base/name_sync.h"

#include <sys/stat.h>

#include "base/fd.h"
#include "base/file_system_kind.h"

namespace penstock {

bool names_need_file_sync(int directory) {
  const FileSystemKind kind = file_system_of(directory);
  return kind == FileSystemKind::lustre || kind == FileSystemKind::unknown;
}

Result<> sync_name_through_file(int file) {
  struct stat status{};
  if (::fstat(file, &status) != 0 || ::fchmod(file, status.st_mode & ALLPERMS) != 0)
    return fail_errno("cannot sync its name");
  return sync_fd(file);
}

}  // namespace penstock
