#include "send/transfers/preview.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/digest.h"
#include "base/log.h"
#include "base/path.h"
#include "base/text.h"

namespace penstock::send {
namespace {

constexpr size_t kBlocksPerQuery = 64;

}  // namespace

PreviewTransfer::PreviewTransfer(TransferContext& context, spool::Preview preview)
    : Transfer(context, Lane::preview), preview_(std::move(preview)) {}

Transfer::Fill PreviewTransfer::fill(MessagePacker& packer) {
  if (state_ == State::ready) {
    wire::Request request{.path = preview_.path,
                          .attributes = preview_.attributes,
                          .user = user(),
                          .version = preview_.version};
    if (packer.payload_room() == 0 || !packer.has_room(wire::encoded_size_bound(request)))
      return Fill::blocked;
    request.id = request_id_ = context_.expect(*this);
    CHECK(packer.try_add(wire::Begin{.request = std::move(request), .resume = true, .growing = true}));
    owns_temporary_ = true;
    state_ = State::comparing;
    held_.clear();
    pending_.clear();
    next_index_ = position_ = 0;
    data_ = {};
  }
  while (state_ == State::sending) {
    if (pending_.empty()) {
      const std::vector<Block> blocks =
          context_.outbox().preview_blocks(preview_.version, next_index_, kBlocksPerQuery);
      if (blocks.empty()) break;
      next_index_ = blocks.back().index + 1;
      for (const Block& block : blocks) {
        if (!std::ranges::binary_search(held_, block.index)) pending_.push_back(block.index);
      }
    } else if (add_block(packer)) {
      pending_.pop_front();
    } else {
      return Fill::blocked;
    }
  }
  return Fill::finished;
}

bool PreviewTransfer::add_block(MessagePacker& packer) {
  position_ = std::max(position_, pending_.front() * kBlockBytes);
  const uint64_t end = (pending_.front() + 1) * kBlockBytes;
  while (position_ < end) {
    if (position_ >= data_.end()) {
      const uint64_t limit = next_index_ * kBlockBytes;
      data_ = next_data(preview_.data->get(), position_, limit).value_or(Extent{limit, 0});
    }
    position_ = std::max(position_, data_.offset);
    if (position_ >= end) break;
    const Extent range{position_,
                       std::min<uint64_t>(std::min(data_.end(), end) - position_, packer.piece_room())};
    if (range.length == 0) return false;
    position_ = range.end();
    packer.add(MessagePacker::kShortCommandBytes, preview_.data, range,
               [self = keep(this), range](const MessagePacker::Piece& piece) -> std::optional<wire::Command> {
                 if (piece.read)
                   return wire::Data{self->preview_.version, range.offset, range.length,
                                     piece.payload_offset};
                 self->state_ = State::stopped;  // It was probably truncated.
                 return std::nullopt;
               });
  }
  return true;
}

Result<> PreviewTransfer::on_inventory(const wire::Inventory& inventory) {
  if (state_ != State::comparing) return Transfer::on_inventory(inventory);
  for (const Block& block : inventory.blocks) {
    if (!held_.empty() && block.index <= held_.back()) {
      return fail(EPROTO, "the receiver sent an inventory that is out of order");
    }
    held_.push_back(block.index);
  }
  if (inventory.last) {
    state_ = State::sending;
    poke();
  }
  return {};
}

void PreviewTransfer::on_answer(const wire::Answer& answer) {
  log::debug("{} will not be sent ahead: {}", printable(preview_.path), answer.error.message);
  state_ = State::stopped;
}

void PreviewTransfer::suspend() {
  if (state_ != State::stopped) state_ = State::ready;
  poke();
}

void PreviewTransfer::poke() {
  if (state_ == State::sending || state_ == State::ready) context_.enqueue(*this);
}

bool PreviewTransfer::shares_directory_with(std::string_view path) const {
  return parent_of(path) == parent_of(preview_.path);
}

bool PreviewTransfer::retire() {
  state_ = State::stopped;
  over_ = true;
  context_.forget(request_id_);
  const bool owned = owns_temporary_;
  owns_temporary_ = false;
  return owned;
}

void PreviewTransfer::drop() {
  if (retire()) context_.send_soon(wire::Drop{preview_.version, preview_.path, user()});
}

}  // namespace penstock::send
