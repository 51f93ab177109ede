#include "spool/previews.h"

#include <algorithm>

#include "base/path.h"

namespace penstock::spool {
namespace {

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
  if (const auto entry = entries_.find(version); entry != entries_.end())
    entry->second.blocks.push_back(block);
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

std::vector<Block> Previews::blocks(Id version, uint64_t first_index, size_t most) const {
  const std::lock_guard lock(mutex_);
  const auto entry = entries_.find(version);
  if (entry == entries_.end()) return {};
  const std::vector<Block>& all = entry->second.blocks;
  const std::span rest(std::ranges::lower_bound(all, first_index, {}, &Block::index), all.end());
  const std::span wanted = rest.first(std::min(most, rest.size()));
  return {wanted.begin(), wanted.end()};
}

}  // namespace penstock::spool
