#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

namespace penstock {

/// What follows a file to the destination besides its name and content.
struct Attributes {
  uint32_t mode = 0;  ///< As st_mode: the type and the permissions.
  uint32_t uid = 0;
  uint32_t gid = 0;
  int64_t atime_ns = 0;
  int64_t mtime_ns = 0;
  bool operator==(const Attributes&) const = default;
};

/// One who owns, or owned, a directory above an object in the mount. The ledger stores these bytes as they
/// are.
struct DirectoryOwner {
  uint32_t uid = 0;
  uint16_t levels_up = 1;  ///< 1 for the directory that it lies in.
  bool of_source = false;  ///< Above the old name of a rename or link.
  bool is_former = false;  ///< The chown may not have reached the destination.

  auto operator<=>(const DirectoryOwner&) const = default;
};

/// How an object came by its attributes, which decides what the destination's own rules may still do to them.
struct Provenance {
  static constexpr size_t kMostFormerOwners = 16;
  static constexpr size_t kMostDirectoryOwners = 128;

  /// The permissions that its maker asked for, before the umask; none once a chmod has set them. A default
  /// ACL narrows these in place of the umask.
  std::optional<uint32_t> unmasked_permissions;
  /// A chgrp or chown named its group. Otherwise a setgid directory at the destination hands down its own.
  bool group_chosen = false;
  /// Who had it before root gave it away. The destination may still have it under one of them.
  std::vector<uint32_t> former_owners;
  /// Only where root has had a hand in it: all who own or have owned the directories above it in the mount.
  /// `mkdir -m 700 d; echo x > d/f; chown user d/f d` must work whichever of them has `d` at the destination.
  std::vector<DirectoryOwner> directory_owners;
  /// It is a later version of the file that has its name at the destination, and takes over that one's ACL
  /// and user attributes.
  bool continues_file = false;

  bool operator==(const Provenance&) const = default;
};

/// The local user on whose behalf something is done.
struct User {
  uint32_t uid = 0;
  uint32_t gid = 0;
};

}  // namespace penstock
