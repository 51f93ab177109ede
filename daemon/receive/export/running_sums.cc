#include "receive/export/running_sums.h"

#include <algorithm>

namespace penstock::receive {
namespace {

/// A piece keeps its credit while the zeros before it are summed.
constexpr uint64_t kLongestFollowedHole = 64 * kMiB;
constexpr size_t kMostLiveSums = 1024;

}  // namespace

Result<> RunningSums::want(SumKinds kinds) {
  if (kinds == kinds_) return {};
  summers_ = TRY(make_summers(kinds));
  kinds_ = kinds;
  has_unseen_ |= position_ > 0;
  position_ = 0;
  is_spoilt_ = false;
  return {};
}

bool RunningSums::follow(Extent piece) {
  is_spoilt_ |= piece.offset < position_;
  const uint64_t longest_gap = has_unseen_ ? 0 : kLongestFollowedHole;
  if (summers_.empty() || is_spoilt_ || piece.offset - position_ > longest_gap) {
    has_unseen_ = true;
    return false;
  }
  position_ = piece.end();
  return true;
}

void RunningSums::note_zeros(uint64_t offset) { is_spoilt_ |= offset < position_; }

void RunningSums::note_unseen(uint64_t offset) {
  note_zeros(offset);
  has_unseen_ = true;
}

Result<std::optional<Sums>> RunningSums::finish(int fd, const Checksum& content, const GoOn& go_on) {
  if (is_spoilt_) {
    summers_ = TRY(make_summers(kinds_));
    position_ = 0;
  }
  if (!summers_.empty() && position_ < content.size_bytes) {
    is_spoilt_ = true;  // Should it fail half way.
    const uint64_t from = round_down(position_, kBlockBytes);
    const Checksum read = TRY(read_into(summers_, fd, from, content.size_bytes, go_on));
    if (!std::ranges::equal(read.blocks, content.blocks_in({from, content.size_bytes - from})))
      return std::nullopt;
    position_ = content.size_bytes;
  }
  is_spoilt_ = false;
  return sums_of(summers_);
}

Result<std::vector<Summer>> LiveSums::take(const Digest& digest, SumKinds kinds) {
  const Lock lock(mutex_);
  const auto found = std::ranges::find_if(kept_, [&](const auto& entry) {
    return entry.first == digest && std::ranges::equal(entry.second, kinds.list(), {}, &Summer::kind);
  });
  if (found == kept_.end()) return make_summers(kinds);
  std::vector<Summer> summers = std::move(found->second);
  kept_.erase(found);
  return summers;
}

void LiveSums::keep(const Digest& digest, std::vector<Summer> summers) {
  const Lock lock(mutex_);
  kept_.emplace_back(digest, std::move(summers));
  if (kept_.size() > kMostLiveSums) kept_.pop_front();
}

}  // namespace penstock::receive
