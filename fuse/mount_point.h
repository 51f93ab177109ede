#pragma once

#include <sys/types.h>

#include <string>
#include <utility>

#include "base/fd.h"
#include "base/result.h"

namespace penstock::fuse {

/// The bare directory under a mount. While nothing is mounted on it, a `cp` would fill it and report success,
/// so it is left unwritable: immutable if the daemon may do that, which stops root too, and else mode 0555.
class MountPoint {
 public:
  /// Clears a stale mount, refuses a live one of ours, and creates the directory if it is missing.
  static Result<MountPoint> prepare(const std::string& path);

  /// fusermount3 demands write access, so only an immutable directory can be locked before the mount.
  void lock() const;

  /// Fails if it has files, which a mount hides.
  Result<> check_empty() const;

 private:
  MountPoint(std::string path, Fd directory) : path_(std::move(path)), directory_(std::move(directory)) {}
  bool make_immutable() const;

  std::string path_;
  Fd directory_;
};

/// The same check for a directory that is left as it is. It cannot see beneath a mount.
Result<> check_mount_point_is_empty(const std::string& path);

/// The device of the Penstock mount that is on top at `path`, read from the mount table; 0 if there is none.
dev_t penstock_device_at(const std::string& path);

}  // namespace penstock::fuse
