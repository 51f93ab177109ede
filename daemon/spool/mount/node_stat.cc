#include "spool/mount/node_stat.h"

#include <algorithm>

#include "spool/api/options.h"
#include "spool/names/tree.h"

namespace penstock::spool {

Node new_node(Transaction& tx, const Call& call, uint32_t mode) {
  if (S_ISLNK(mode)) return new_node(tx, call.user(), mode);
  Node node = new_node(tx, call.user(), mode & ~(call.umask() & ACCESSPERMS));
  node.unmasked_permissions = mode & ALLPERMS;
  return node;
}

Result<NodeStat> stat_of(Transaction& tx, const OpenFiles& open_files, Id id) {
  const Node node = TRY(open_files.live_node(tx, id));
  // A sealed file shows its holes, if its blob tells them. Any other must not look sparse, or tools would
  // skip its data.
  auto sealed = node.draft == 0 ? tx.versions.find(node.sealed) : std::nullopt;
  if (sealed && sealed->is_partial) sealed.reset();
  const uint64_t whole_bytes = round_up(node.size_bytes, kPageBytes);
  return NodeStat{id,
                  node.attributes,
                  node.ctime_ns,
                  node.links,
                  node.size_bytes,
                  sealed ? std::min(whole_bytes, std::max(sealed->blob_bytes, kPageBytes)) : whole_bytes};
}

}  // namespace penstock::spool
