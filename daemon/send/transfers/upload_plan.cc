#include "send/transfers/upload_plan.h"

#include <algorithm>

#include "wire/messages.h"

namespace penstock::send {

std::optional<Extent> UploadPlan::data_from(uint64_t offset) const {
  return fd_ < 0 ? first_within(found_, offset, size_bytes_) : next_data(fd_, offset, size_bytes_);
}

bool UploadPlan::is_dense() const {
  const std::optional<Extent> data = data_from(0);
  return data && data->length == size_bytes_;
}

Result<> UploadPlan::compare(const Block& held, const Checksum& known, uint64_t known_blocks) {
  const uint64_t start = held.index * kBlockBytes;
  if (held.index < compared_blocks_ || start >= size_bytes_) {
    return fail(EPROTO, "the receiver sent an inventory that is out of order or too long");
  }
  compared_blocks_ = held.index + 1;
  const auto own = std::ranges::lower_bound(known.blocks, held.index, {}, &Block::index);
  const bool is_zeros = own == known.blocks.end() || own->index != held.index;
  const uint64_t length = std::min(kBlockBytes, size_bytes_ - start);
  if (is_zeros ? held.index < known_blocks && held.digest == wire::kStoredZeros : held == *own) {
    kept_.push_back(held);
  } else if (!to_clear_.empty() && to_clear_.back().end() == start) {
    to_clear_.back().length += length;
  } else {
    to_clear_.push_back({start, length});
  }
  return {};
}

Checksum UploadPlan::kept_content() const {
  Checksum content{size_bytes_, kept_};
  std::erase_if(content.blocks, [](const Block& block) { return block.digest == wire::kStoredZeros; });
  return content;
}

std::optional<Extent> UploadPlan::next() {
  while (position_ < size_bytes_) {
    if (position_ >= data_.end()) data_ = data_from(position_).value_or(Extent{size_bytes_, 0});
    position_ = std::max(position_, data_.offset);
    while (next_kept_ < kept_.size() && kept_[next_kept_].index < position_ / kBlockBytes) ++next_kept_;
    const uint64_t kept_from =
        next_kept_ < kept_.size() ? kept_[next_kept_].index * kBlockBytes : size_bytes_;
    if (position_ < kept_from) return Extent{position_, std::min(data_.end(), kept_from) - position_};
    position_ = std::min(kept_from + kBlockBytes, size_bytes_);
  }
  return std::nullopt;
}

}  // namespace penstock::send
