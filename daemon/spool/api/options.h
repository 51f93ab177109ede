#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/sums.h"
#include "base/units.h"

namespace penstock::spool {

/// Space is counted in these units.
constexpr uint64_t kPageBytes = 4 * kKiB;

struct Options {
  std::string directory;
  /// Where the files go, as "EXPORT[/SUBDIR]". Receipts hold only there, so a spool that has any is refused
  /// for another destination. The host is left out: receivers move, and several may export one file system.
  std::string destination;
  /// A directory that survives the daemon but not the machine, such as the one of the control socket. A
  /// marker file in it tells a power cut from a killed daemon.
  std::string runtime_directory;
  /// Permissions of the mount's root when the spool is first made.
  uint32_t root_mode = 0755;

  /// The most file data that the spool holds, until Spool::set_limit(). 0: whatever the disk has room for.
  uint64_t limit_bytes = 0;
  /// How long a delivered name stays in the mount. None: until it is removed or forgotten.
  std::optional<Duration> receipt_lifetime;

  /// How long a sealed file or a removal stays out of the queue, in case it is renamed, reopened or replaced.
  Duration settle = std::chrono::seconds(1);
  /// The same for what looks temporary, and the longest that rewriting a file can keep it back.
  Duration settle_temporary = std::chrono::seconds(30);
  /// How long a write waits for space, a read for its block, or a delivering close, while nothing advances.
  /// None: for as long as it takes.
  std::optional<Duration> stall_timeout = std::chrono::seconds(30);

  /// Glob patterns of names that are never published, nor is anything below them.
  std::vector<std::string> hold;
  /// Glob patterns of names that appear only after the files that were closed before them.
  std::vector<std::string> markers = {"_SUCCESS",         "*.done",          "DONE",      "RUN_COMPLETE",
                                      "CopyComplete.txt", "RTAComplete.txt", ".metadata", "latest"};
  /// Glob patterns of names that are sent while they are open, this often, and whatever becomes of their
  /// writer.
  std::vector<std::string> live;
  Duration live_interval = std::chrono::seconds(10);
  /// The receiver takes these of each file, for its receipt.
  SumKinds sums;

  /// Where it is mounted, which tells what an absolute symbolic link points to.
  std::string mount_path;
  /// close = "deliver".
  bool deliver_on_close = false;
  /// Also hold a file whose writer exited with a status other than 0 without closing it.
  bool hold_on_failed_exit = true;
  /// A file that was created without O_TRUNC or O_EXCL replaces what the destination has, like any other.
  bool replace_unseen = false;
  /// view = "destination".
  bool shows_destination = false;
};

}  // namespace penstock::spool
