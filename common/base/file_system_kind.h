#pragma once

#include <cstdint>

namespace penstock {

/// The numbers are those of statfs(2), and are on the wire. Any other may occur.
enum class FileSystemKind : uint32_t {
  unknown = 0,
  beegfs = 0x19830326,
  btrfs = 0x9123683e,
  cephfs = 0x00c36400,
  ext4 = 0xef53,  ///< Also ext2 and ext3.
  f2fs = 0xf2f52010,
  fuse = 0x65735546,
  gpfs = 0x47504653,
  lustre = 0x0bd00bd0,
  nfs = 0x6969,
  overlay = 0x794c7630,
  ramfs = 0x858458f6,
  smb = 0xfe534d42,
  tmpfs = 0x01021994,
  xfs = 0x58465342,
  zfs = 0x2fc12fc1,
};

/// It may ask a file server. `unknown` if that fails.
FileSystemKind file_system_of(int fd);

/// Those whose direct I/O, registered buffers and syncfs(2) are known to work.
inline bool is_ext4_or_xfs(FileSystemKind kind) {
  return kind == FileSystemKind::ext4 || kind == FileSystemKind::xfs;
}

}  // namespace penstock
