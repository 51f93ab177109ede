#include "spool/dispatch/previews.h"

#include <fcntl.h>

#include <algorithm>

#include "base/path.h"
#include "spool/queue/conflicts.h"

namespace penstock::spool {
namespace {

/// The sender's reads trail its questions by up to this much.
constexpr uint64_t kStillInFlightBytes = 16 * kMiB;
constexpr uint64_t kShedStepBytes = 8 * kMiB;
/// Pages that were still being written at one step are freed at a later one.
constexpr uint64_t kShedAgainBytes = 256 * kMiB;

}  // namespace

bool Previews::offer(Id version, std::shared_ptr<const Fd> data) {
  const Lock lock(mutex_);
  if (entries_.size() >= kMaxPreviews) return false;
  entries_[version].preview = {.version = version, .data = std::move(data)};
  sender_.post_news();
  return true;
}

void Previews::add_blocks(Id version, const std::vector<Block>& blocks) {
  Lock lock(mutex_);
  const auto entry = entries_.find(version);
  if (entry == entries_.end() || blocks.empty()) return;
  entry->second.blocks.insert(entry->second.blocks.end(), blocks.begin(), blocks.end());
  if (stalled_) shed_cache(entry->second, blocks.back().index * kBlockBytes);
  lock.unlock();
  sender_.notify();
}

bool Previews::review(Transaction& tx, Tree& tree, Planner& planner) {
  const Lock lock(mutex_);
  bool changed = false;
  for (auto at = entries_.begin(); at != entries_.end();) {
    Entry& entry = at->second;
    const std::optional<Version> version = tx.versions.find(at->first);
    const std::optional<Name> name = version ? tx.names.oldest_of(version->node) : std::nullopt;
    const Place directory = name ? tree.place_of_directory(tx, name->parent) : Place();
    const bool wanted = name && version->cause.empty() && !version->is_delivered() &&
                        !directory.is_withheld && !directory.looks_temporary &&
                        (!entry.listed || directory.path == parent_of(entry.preview.path)) &&
                        tx.nodes.get(version->node).state != FileState::blocked && !name->state.is_withheld();
    if (!wanted) {
      changed |= entry.listed;
      at = entries_.erase(at);
      continue;
    }
    if (!entry.listed) {
      planner.enqueue_directory(tx, name->parent);
      entry.preview.path = join_path(directory.path, name->text);
      entry.preview.attributes = tx.nodes.get(version->node).attributes;
      entry.listed = !is_in_motion(tx, directory.path);
      changed |= entry.listed;
    }
    ++at;
  }
  return changed;
}

std::vector<Preview> Previews::listed() const {
  const Lock lock(mutex_);
  std::vector<Preview> previews;
  for (const auto& [version, entry] : entries_) {
    if (entry.listed) previews.push_back(entry.preview);
  }
  return previews;
}

std::vector<Block> Previews::blocks(Id version, uint64_t first_index, size_t most) {
  const Lock lock(mutex_);
  const auto entry = entries_.find(version);
  if (entry == entries_.end()) return {};
  shed_cache(entry->second, first_index * kBlockBytes);
  const std::vector<Block>& all = entry->second.blocks;
  const std::span rest(std::ranges::lower_bound(all, first_index, {}, &Block::index), all.end());
  const std::span wanted = rest.first(std::min(most, rest.size()));
  return {wanted.begin(), wanted.end()};
}

/// Starts writing what will not be read soon to disk, and frees the pages that are there already. A long
/// stream then reuses a little memory, instead of pushing the writer's own files out of the cache. Nothing
/// waits for this.
void Previews::shed_cache(Entry& entry, uint64_t cold_bytes) {
  if (cold_bytes < entry.shed_bytes + kStillInFlightBytes + kShedStepBytes || shedding_.exchange(true))
    return;
  const uint64_t from = entry.shed_bytes - std::min(entry.shed_bytes, kShedAgainBytes);
  entry.shed_bytes = cold_bytes - kStillInFlightBytes;
  shedder_->submit([this, data = entry.preview.data, from, length = entry.shed_bytes - from] {
    ::posix_fadvise(data->get(), static_cast<off_t>(from), static_cast<off_t>(length), POSIX_FADV_DONTNEED);
    shedding_ = false;
  });
}

}  // namespace penstock::spool
