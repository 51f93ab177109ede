#pragma once

#include <string>
#include <string_view>

#include "base/result.h"

namespace penstock::receive {

/// A mount, in terms that outlast a reboot and are the same in a service's private mount namespace. The texts
/// are as in /proc/self/mountinfo, so they hold no white space.
struct MountPlace {
  std::string point;
  std::string root;  ///< The directory of its file system that it shows: "/", but for a bind mount.
  std::string type;
  bool operator==(const MountPlace&) const = default;
};

/// The mount that has the id `mount_id` in `table`, a text like /proc/self/mountinfo. A directory that is
/// bound onto itself, as systemd's ReadWritePaths does it, counts as part of the mount beneath.
MountPlace mount_place_in(std::string_view table, const std::string& mount_id);

/// The same for the mount in which `fd` lies. Never waits for its file system.
Result<MountPlace> find_mount_place(int fd);

}  // namespace penstock::receive
