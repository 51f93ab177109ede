#include "spool/dispatch/previews.h"

#include <fcntl.h>

#include <algorithm>

#include "base/path.h"

namespace penstock::spool {
namespace {

/// The sender's reads trail its questions by up to this much.
constexpr uint64_t kStillInFlightBytes = 16 * kMiB;
constexpr uint64_t kShedStepBytes = 8 * kMiB;
/// Pages that were still being written at one step are freed at a later one.
constexpr uint64_t kShedAgainBytes = 256 * kMiB;

/// Whether a step has yet to make or move `directory` or one above it.
bool directory_is_unsettled(Rows& rows, std::string_view directory) {
  bool unsettled = false;
  for (std::string_view at = directory; !at.empty() && !unsettled; at = parent_of(at)) {
    rows.each_step_at(
        at, false, [&](const Step& step) { return !(unsettled = step.kind != OperationKind::attributes); });
  }
  return unsettled;
}

}  // namespace

bool Previews::offer(Id version, std::shared_ptr<const Fd> data) {
  const std::lock_guard lock(mutex_);
  if (entries_.size() >= kMaxPreviews) return false;
  entries_[version].preview = {.version = version, .data = std::move(data)};
  return true;
}

void Previews::add_block(Id version, Block block) {
  const std::lock_guard lock(mutex_);
  const auto entry = entries_.find(version);
  if (entry == entries_.end()) return;
  entry->second.blocks.push_back(block);
  if (stalled_) shed_cache(entry->second, block.index * kBlockBytes);
}

bool Previews::review(Rows& rows, Tree& tree, Planner& planner) {
  const std::lock_guard lock(mutex_);
  bool changed = false;
  for (auto at = entries_.begin(); at != entries_.end();) {
    Entry& entry = at->second;
    const std::optional<Version> version = rows.find<Version>(at->first);
    const std::vector<Name> names = version ? rows.names_of(version->node) : std::vector<Name>();
    const std::string path = names.empty() ? "" : tree.path_of(names[0]);
    const std::string_view directory = parent_of(path);
    const bool wanted = !names.empty() && version->cause.empty() && version->delivered_ns == 0 &&
                        !tree.is_withheld(directory) && !Tree::looks_temporary(directory) &&
                        (!entry.listed || directory == parent_of(entry.preview.path)) &&
                        rows.get<Node>(version->node).state != FileState::blocked &&
                        names[0].due != kWithheld;
    if (!wanted) {
      changed |= entry.listed;
      at = entries_.erase(at);
      continue;
    }
    if (!entry.listed) {
      planner.announce_directory(names[0].parent);
      entry.preview.path = path;
      entry.preview.attributes = rows.get<Node>(version->node).attributes;
      entry.listed = !directory_is_unsettled(rows, directory);
      changed |= entry.listed;
    }
    ++at;
  }
  return changed;
}

bool Previews::empty() const {
  const std::lock_guard lock(mutex_);
  return entries_.empty();
}

std::vector<Preview> Previews::listed() const {
  const std::lock_guard lock(mutex_);
  std::vector<Preview> previews;
  for (const auto& [version, entry] : entries_) {
    if (entry.listed) previews.push_back(entry.preview);
  }
  return previews;
}

std::vector<Block> Previews::blocks(Id version, uint64_t first_index, size_t most) {
  const std::lock_guard lock(mutex_);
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
  shedder_.submit([this, data = entry.preview.data, from, length = entry.shed_bytes - from] {
    ::posix_fadvise(data->get(), static_cast<off_t>(from), static_cast<off_t>(length), POSIX_FADV_DONTNEED);
    shedding_ = false;
  });
}

}  // namespace penstock::spool
