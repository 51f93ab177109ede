#include "spool/content/open_files.h"

#include <algorithm>

#include "spool/store/retention.h"

namespace penstock::spool {

LockedContent::LockedContent(Call& call, std::shared_ptr<OpenFile> file)
    : file_(std::move(file)), lock_(file_->content_mutex_, std::try_to_lock) {
  if (lock_) return;
  call.step_aside();
  ++file_->contenders;
  lock_.lock();
  --file_->contenders;
}

uint64_t ReadPattern::bytes_ahead_of(Extent range) {
  constexpr uint64_t kMostBytesAhead = 16 * kBlockBytes;
  if (range.offset != end) *this = {range.offset, range.offset};
  const bool ends_block = range.end() / kBlockBytes > range.offset / kBlockBytes;
  return ends_block ? std::min(round_down(range.end() - start, kBlockBytes), kMostBytesAhead) : 0;
}

OpenFile* OpenFiles::find(Id node) const {
  const auto found = files_.find(node);
  return found == files_.end() ? nullptr : found->second.get();
}

bool OpenFiles::has_writer(Id node) const {
  const OpenFile* const file = find(node);
  return file != nullptr && file->writers > 0;
}

bool OpenFiles::is_unsealed(Id node) const {
  const OpenFile* const file = find(node);
  return file != nullptr && (file->writers > 0 || file->closed_at != 0);
}

std::vector<Id> OpenFiles::with_spare_copy(Transaction& tx) const {
  std::vector<Id> nodes;
  for (const auto& [node, file] : files_) {
    if (!file->is_coming_home && Retention::spare_copy_of(tx, node)) nodes.push_back(node);
  }
  return nodes;
}

std::map<Id, Id> OpenFiles::closing() const {
  std::map<Id, Id> closing;
  for (const auto& [node, file] : files_) {
    if (file->closed_at != 0 || !file->unrecorded.empty()) closing.emplace(node, file->closed_at);
  }
  return closing;
}

Result<Node> OpenFiles::live_node(Transaction& tx, Id id) const {
  std::optional<Node> node = tx.nodes.find(id);
  if (!node) return fail(ESTALE, "the file is gone");
  if (const OpenFile* const file = find(id)) {
    node->size_bytes = file->size_bytes.value_or(node->size_bytes);
    if (file->modified_ns) {
      node->attributes.mtime_ns = *file->modified_ns;
      node->ctime_ns = std::max(node->ctime_ns, *file->modified_ns);
    }
  }
  return std::move(*node);
}

Result<> check_not_being_put(Transaction& tx, const Node& node) {
  const std::optional<Version> draft = tx.versions.find(node.draft);
  if (draft && draft->status == VersionStatus::external)
    return fail(EBUSY, "a put is sending it; wait for that to end");
  return {};
}

}  // namespace penstock::spool
