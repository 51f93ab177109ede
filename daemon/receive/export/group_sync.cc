#include "receive/export/group_sync.h"

#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cstdint>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#include "base/fd.h"
#include "base/file_system_kind.h"
#include "base/mutex.h"
#include "base/result.h"
#include "receive/export/directory.h"
#include "receive/export/inode_lock.h"

namespace penstock::receive {
namespace {

/// ext4 without a journal reports a failed write of inodes only to the first syncfs() that follows, whatever
/// its descriptor. So this process makes one at a time for each device, and a failure also fails every
/// group sync that was open by then.
struct GroupSyncHistory {
  Mutex mutex;
  uint64_t last_serial GUARDED_BY(mutex) = 0;
  std::map<dev_t, uint64_t> failed_up_to_serial GUARDED_BY(mutex);
};

GroupSyncHistory& group_sync_history() {
  static GroupSyncHistory history;
  return history;
}

std::string kernel_release() {
  utsname names{};
  if (::uname(&names) != 0) return {};
  return names.release;
}

Result<> sync_file_system(int fd) {
  if (::syncfs(fd) != 0) return fail_errno("cannot sync its file system");
  // Without a journal, ext4's syncfs() writes the inodes after it has flushed the disk's cache. And in Linux
  // 6.1 it succeeds on an ext4 that has been shut down. An fsync() flushes again, and fails there.
  return sync_fd(fd);
}

}  // namespace

bool can_trust_syncfs(FileSystemKind kind, std::string_view release) {
  // On NFS, Lustre and others it need not reach the server's disk.
  if (!is_ext4_or_xfs(kind)) return false;
  int major = 0;
  char dot = 0;
  int minor = 0;
  std::istringstream(std::string(release)) >> major >> dot >> minor;
  // Until commits 5679897eb104 and 2d86293c7075 it ignored a journal that could not be written.
  return std::pair(major, minor) >= std::pair(5, 17);
}

std::optional<GroupSync> GroupSync::open(const Directory& directory) {
  static const std::string release = kernel_release();
  if (!can_trust_syncfs(file_system_of(directory.fd()), release)) return std::nullopt;
  // A descriptor of its own, since each hears of an error only once.
  Result<Fd> fd = directory.reopen();
  if (!fd) return std::nullopt;
  return GroupSync(std::move(*fd), directory.id().device);
}

GroupSync::GroupSync(Fd fd, dev_t device) : fd_(std::move(fd)), device_(device) {
  GroupSyncHistory& history = group_sync_history();
  const Lock lock(history.mutex);
  serial_ = ++history.last_serial;
}

Result<> GroupSync::sync() && {
  const Fd fd = std::move(fd_);
  const InodeLock whole_device({.device = device_, .inode = 0});
  Result<> synced = sync_file_system(fd.get());

  GroupSyncHistory& history = group_sync_history();
  const Lock lock(history.mutex);
  if (!synced) {
    history.failed_up_to_serial[device_] = history.last_serial;
    return synced;
  }
  const auto failed = history.failed_up_to_serial.find(device_);
  if (failed != history.failed_up_to_serial.end() && serial_ <= failed->second) {
    return fail(EIO, "a sync of its file system failed while it was being written");
  }
  return {};
}

}  // namespace penstock::receive
