#include "spool/dispatch/stream.h"

#include <algorithm>
#include <utility>

namespace penstock::spool {
namespace {

void erase_touched(auto& blocks, Extent range) {
  blocks.erase(blocks.lower_bound(range.offset / kBlockBytes),
               blocks.lower_bound(round_up(range.end(), kBlockBytes) / kBlockBytes));
}

void move_first(Stream::Blocks& from, Stream::Blocks& to, size_t count) {
  for (; count > 0 && !from.empty(); --count) to.insert(from.extract(from.begin()));
}

}  // namespace

void Stream::offer(std::span<const Block> blocks) {
  for (const Block& block : blocks) {
    const auto has_it = [&](const Batch& batch) {
      return batch.to_send.contains(block.index) || batch.sent_before.contains(block.index);
    };
    if (!in_temporary_.contains(block.index) && !confirmed_.contains(block.index) &&
        std::ranges::none_of(batches_, has_it)) {
      offered_[block.index] = block.digest;
    }
  }
}

void Stream::restrict_to(std::span<const Block> blocks) {
  offered_.clear();
  std::erase_if(in_temporary_, [&](const Blocks::value_type& entry) {
    return !std::ranges::binary_search(blocks, entry.first, {}, &Block::index);
  });
  offer(blocks);
}

void Stream::withdraw(Extent changed) {
  erase_touched(offered_, changed);
  erase_touched(in_temporary_, changed);
  erase_touched(confirmed_, changed);
  for (Batch& batch : batches_) {
    erase_touched(batch.to_send, changed);
    erase_touched(batch.sent_before, changed);
  }
}

Stream::Batches::iterator Stream::start_batch(size_t most_blocks, std::optional<Id> kept_file) {
  const auto batch = batches_.insert(batches_.end(), {.kept_file = kept_file});
  if (kept_file) move_first(in_temporary_, batch->sent_before, most_blocks);
  move_first(offered_, batch->to_send, most_blocks - batch->sent_before.size());
  return batch;
}

bool Stream::finish_batch(Batches::iterator batch, const Checksum& held) {
  const auto confirm = [&](const Blocks::value_type& entry) {
    const Block block{entry.first, entry.second};
    if (!held.has(block)) return false;
    confirmed_[block.index] = {block, *batch->kept_file};
    return true;
  };
  if (batch->kept_file) {
    std::erase_if(batch->to_send, confirm);
    std::erase_if(batch->sent_before, confirm);
  } else {
    in_temporary_.merge(batch->to_send);
  }
  const bool has_arrived = batch->to_send.empty();
  fail_batch(batch);
  return has_arrived;
}

bool Stream::fail_batch(Batches::iterator batch) {
  const bool has_blocks = !batch->to_send.empty() || !batch->sent_before.empty();
  offered_.merge(batch->to_send);
  offered_.merge(batch->sent_before);
  batches_.erase(batch);
  return has_blocks;
}

std::map<Id, std::vector<Block>> Stream::take_confirmed() {
  std::map<Id, std::vector<Block>> by_holder;
  for (const auto& [index, away] : std::exchange(confirmed_, {}))
    by_holder[away.holder].push_back(away.block);
  return by_holder;
}

}  // namespace penstock::spool
