#include "app/durability.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string>

namespace penstock {
namespace {

struct Durability {
  FileSystemKind kind;
  std::string_view name;
  std::string_view meaning;
  Finding::Grade grade = Finding::Grade::ok;
};

constexpr std::string_view kOnDisk =
    "a delivered file and its name survive a power cut, unless it is mounted with nobarrier or the disk "
    "ignores flushes";
constexpr std::string_view kOnServers =
    "a delivered file and its name are synced to its servers. Penstock has not been run on this file system";
constexpr std::string_view kInMemory =
    "delivered files are only in memory, and a reboot loses them. Keep the sources, or export a disk";
constexpr std::string_view kUpToIt =
    "each file and its directory are synced, but Penstock cannot tell whether that reaches a disk. Find out "
    "before you delete sources";

constexpr auto kDurabilities = std::to_array<Durability>({
    {FileSystemKind::ext4, "ext4", kOnDisk},
    {FileSystemKind::xfs, "XFS", kOnDisk},
    {FileSystemKind::btrfs, "Btrfs", kOnDisk},
    {FileSystemKind::f2fs, "F2FS", kOnDisk},
    {FileSystemKind::zfs, "ZFS",
     "a delivered file and its name survive a power cut, unless the dataset has sync=disabled"},
    {FileSystemKind::nfs, "NFS",
     "a delivered file and its name are on the server's disk, unless it exports with `async`"},
    {FileSystemKind::lustre, "Lustre",
     "a delivered file is synced to its storage targets, and again after its rename so that the metadata "
     "server commits its name. This follows Lustre's source, and has not been run on Lustre"},
    {FileSystemKind::gpfs, "GPFS", kOnServers},
    {FileSystemKind::cephfs, "CephFS", kOnServers},
    {FileSystemKind::beegfs, "BeeGFS",
     "a delivered file's data is synced, unless tuneRemoteFSync is off, but its name cannot be: BeeGFS "
     "ignores the sync of a directory. A crash of the metadata server can lose files that were delivered "
     "just before. No remedy is known; let a minute pass, and run `penstock wait --strict` before you delete "
     "sources",
     Finding::Grade::warning},
    {FileSystemKind::tmpfs, "tmpfs", kInMemory, Finding::Grade::warning},
    {FileSystemKind::ramfs, "ramfs", kInMemory, Finding::Grade::warning},
    {FileSystemKind::overlay, "overlayfs",
     "delivered files last only as long as its upper layer, which a container takes with it. Export a volume",
     Finding::Grade::warning},
    {FileSystemKind::fuse, "a FUSE file system", kUpToIt, Finding::Grade::warning},
    {FileSystemKind::smb, "SMB", kUpToIt, Finding::Grade::warning},
});

}  // namespace

Finding judge_durability(std::string_view place, FileSystemKind kind) {
  const auto finding = [&](Finding::Grade grade, std::string_view name, std::string_view meaning) {
    return Finding{grade, "durable", fmt::format("{} is on {}: {}.", place, name, meaning)};
  };
  const auto* const known = std::ranges::find(kDurabilities, kind, &Durability::kind);
  if (known != kDurabilities.end()) return finding(known->grade, known->name, known->meaning);
  return finding(Finding::Grade::warning,
                 fmt::format("a file system of type {:#x}", static_cast<uint32_t>(kind)), kUpToIt);
}

}  // namespace penstock
