#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <string>

#include "base/result.h"
#include "spool/api/spool.h"

namespace penstock::fuse {

struct MountOptions {
  std::string path;
  /// Lets every local user in, with the kernel checking permissions.
  bool allow_other = false;
  /// Called once, on one of the mount's threads, if somebody else unmounts it.
  std::function<void()> on_unmounted;
};

/// A spool mounted through FUSE and served by threads of its own. The daemon never enters its own mount: a
/// thread that waits there for an answer would make the process unkillable.
class Mount {
 public:
  /// Clears a stale mount, creates the mount point if it is missing, and makes the bare directory unwritable,
  /// as far as privileges allow, for the times when nothing is mounted on it.
  static Result<std::unique_ptr<Mount>> open(spool::Spool& spool, MountOptions options);

  /// Seals what was closed and unmounts. Files that are still open are held.
  virtual ~Mount() = default;

  /// Returns once every file whose last close came before the call has reached the spool. Thread-safe.
  virtual Result<> await_closes() = 0;

  /// Fails if files were written to the bare mount point before it was mounted.
  virtual Result<> check_hides_nothing() const = 0;

  /// The st_dev of the files in the mount.
  virtual dev_t device() const = 0;
};

}  // namespace penstock::fuse
