#pragma once

#include "spool/api/file_system.h"
#include "spool/core.h"

namespace penstock::spool {

/// A node that `user` makes now.
inline Node new_node(User user, uint32_t mode) {
  const int64_t now = wall_time_ns();
  return {.attributes = {mode, user.uid, user.gid, now, now}, .ctime_ns = now};
}

/// A file or directory that a program makes now. The kernel leaves the umask to the daemon.
inline Node new_node(const Call& call, uint32_t mode) {
  if (S_ISLNK(mode)) return new_node(call.user(), mode);
  Node node = new_node(call.user(), mode & ~(call.umask() & ACCESSPERMS));
  node.unmasked_permissions = mode & ALLPERMS;
  return node;
}

/// In a transaction.
inline Result<NodeStat> status_of(Core& core, Id id) {
  const Node node = TRY(core.live_node(id));
  // A sealed file shows its holes. Any other must not look sparse, or tools would skip its data.
  const auto sealed = node.draft == 0 ? core.rows.find<Version>(node.sealed) : std::nullopt;
  const uint64_t whole_bytes = round_up(node.size_bytes, kPageBytes);
  return NodeStat{id,
                  node.attributes,
                  node.ctime_ns,
                  node.links,
                  node.size_bytes,
                  sealed ? std::min(whole_bytes, std::max(sealed->blob_bytes, kPageBytes)) : whole_bytes};
}

/// In a transaction: EBUSY while a `put` is on its way to the node.
inline Result<> check_not_being_put(Core& core, const Node& node) {
  const std::optional<Version> draft = core.rows.find<Version>(node.draft);
  if (draft && draft->status == VersionStatus::external)
    return fail(EBUSY, "a put is sending it; wait for that to end");
  return {};
}

}  // namespace penstock::spool
