#include "send/transfers/upload_plan.h"

#include <algorithm>

#include "wire/messages.h"

namespace penstock::send {

std::optional<Extent> UploadPlan::data_from(uint64_t offset) const {
  return fd_ < 0 ? first_within(found_, offset, size_bytes_) : next_data(fd_, offset, size_bytes_);
}

UploadPlan UploadPlan::of_blocks(int fd, std::span<const Block> blocks) {
  std::vector<Extent> whole;
  for (const Block& block : blocks) append_extent(whole, extent_of_block(block.index));
  UploadPlan plan(std::vector<Extent>(), whole.empty() ? 0 : whole.back().end());
  for (const Extent& range : whole) std::ranges::copy(data_in(fd, range), std::back_inserter(plan.found_));
  std::vector<Extent> with_holes;
  for (const Extent& hole : without(whole, plan.found_)) {
    const uint64_t start = round_down(hole.offset, kBlockBytes);
    append_extent(with_holes, {start, round_up(hole.end(), kBlockBytes) - start});
  }
  plan.to_clear_.assign(with_holes.begin(), with_holes.end());
  return plan;
}

Extent UploadPlan::loan_from(uint64_t offset) const {
  const auto loan =
      std::ranges::upper_bound(loans_, offset, {}, [](const spool::Loan& one) { return one.range.end(); });
  return loan == loans_.end() ? Extent{size_bytes_, 0} : loan->range;
}

std::vector<spool::Loan> UploadPlan::open_loans() const {
  std::vector<Extent> needless = {{0, start_}};
  for (const Block& block : kept_) append_extent(needless, extent_of_block(block.index));
  if (needless.front().length == 0) needless.erase(needless.begin());
  std::vector<spool::Loan> open;
  for (const spool::Loan& loan : loans_) {
    for (const Extent& range : without({&loan.range, 1}, needless))
      open.push_back({range, loan.from, loan.is_local_too});
  }
  return open;
}

bool UploadPlan::is_dense() const {
  if (start_ > 0 || !loans_.empty()) return false;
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
  const uint64_t length = extent_of_block(held.index, size_bytes_).length;
  if (is_zeros ? held.index < known_blocks && held.digest == wire::kStoredZeros : held == *own) {
    kept_.push_back(held);
  } else if (loan_from(start).offset <= start) {
    // It may be all that is left of the block, and a loan that replaces it clears it first.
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
    const Extent kept =
        next_kept_ < kept_.size() ? extent_of_block(kept_[next_kept_].index) : Extent{size_bytes_, 0};
    const Extent skipped = std::ranges::min(kept, loan_from(position_), {}, &Extent::offset);
    if (position_ < skipped.offset)
      return Extent{position_, std::min(data_.end(), skipped.offset) - position_};
    position_ = std::min(skipped.end(), size_bytes_);
  }
  return std::nullopt;
}

}  // namespace penstock::send
