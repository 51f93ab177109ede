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

namespace {

uint64_t allocated_bytes_of(Transaction& tx, const OpenFile* file, const Node& node) REQUIRES(spool_lock) {
  const uint64_t whole_bytes = round_up(node.size_bytes, kPageBytes);
  const std::optional<Version> shown = tx.versions.find(node.shown());
  if (!shown) return whole_bytes;
  const bool is_written = file != nullptr && file->size_bytes;
  uint64_t bytes = is_written ? file->blob_bytes.load() : shown->blob_bytes;
  if (shown->is_partial) bytes += tx.away.count(shown->id) * kBlockBytes;
  // tar takes a file without blocks for one hole, and a mapping may have pages that the spool has yet to get.
  if (file != nullptr && file->writers > 0) bytes = std::max(bytes, kPageBytes);
  return std::min(whole_bytes, bytes);
}

}  // namespace

Result<NodeStat> stat_of(Transaction& tx, const Options& options, const OpenFiles& open_files, Id id) {
  const Node node = TRY(open_files.live_node(tx, id));
  int64_t links = node.links;
  if (node.is_directory() && links > 0)
    links = std::max<int64_t>(
        2 + node.subdirectories + (options.shows_destination ? node.other_subdirectories : 0), 1);
  return NodeStat{id,
                  node.attributes,
                  node.ctime_ns,
                  static_cast<uint32_t>(links),
                  node.size_bytes,
                  allocated_bytes_of(tx, open_files.find(id), node),
                  node.inode()};
}

}  // namespace penstock::spool
