#include "receive/export/storage.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <cerrno>
#include <tuple>
#include <utility>

#include "base/linux_abi.h"
#include "base/path.h"
#include "base/text.h"
#include "receive/export/node_identity.h"

namespace penstock::receive {
namespace {

std::tuple<uint32_t, uint32_t, uint64_t> mount_of(const Directory& directory) {
  struct statx status{};
  ::statx(directory.fd(), "", AT_EMPTY_PATH, linux_abi::kStatxMountId, &status);
  return {status.stx_dev_major, status.stx_dev_minor, linux_abi::mount_id_in(status)};
}

Result<Anchor> anchor_of(const ExportBinding& binding) {
  return Anchor::find(TRY(binding.open_root()), binding.subdirectory);
}

}  // namespace

Anchor Anchor::find(Directory root, std::string_view subdirectory) {
  Anchor anchor{std::move(root)};
  std::string below;
  for (uint64_t depth = 1; !subdirectory.empty(); ++depth) {
    below = join_path(below, pop_component(subdirectory));
    Result<Directory> next = anchor.directory.open_below(below);
    if (!next) break;
    if (mount_of(*next) == mount_of(anchor.directory)) continue;
    anchor = {std::move(*next), depth};
    below.clear();
  }
  return anchor;
}

Result<std::string> derive_storage_id(const Anchor& anchor, const std::string& export_path) {
  struct statx status{};
  struct statvfs system{};
  const int fd = anchor.directory.fd();
  if (::statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status) != 0 || ::fstatvfs(fd, &system) != 0)
    return fail_errno("cannot examine the export's file system");
  const bool has_birth = (status.stx_mask & STATX_BTIME) != 0 && status.stx_btime.tv_sec != 0;
  // The file system's id tells a snapshot from its origin; but XFS gives its device number, which does not
  // last.
  const uint64_t system_id = status.stx_dev_major == 0 ? system.f_fsid : 0;
  return hash_on_node(
      {identity_of(status), fmt::format("{} {}", system_id, anchor.depth), has_birth ? "" : export_path});
}

Result<Guard> keep_witness(const ExportBinding& binding, std::atomic<bool>& complained) {
  Anchor anchor = TRY(anchor_of(binding));
  return Guard::take(binding, std::move(anchor.directory), anchor.depth, complained);
}

Result<> find_witness(const ExportBinding& binding, const wire::Request& request) {
  const Anchor anchor = TRY(anchor_of(binding));
  if (TRY(anchor.directory.look_up(guard_name(to_hex(request.fenced_writer), anchor.depth)))) return {};
  return fail(EXDEV, "the other receiver's witness is not here. Give both the same storage.");
}

}  // namespace penstock::receive
