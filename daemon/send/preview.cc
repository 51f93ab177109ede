#include "send/preview.h"

#include <algorithm>

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"

namespace penstock::send {
namespace {

constexpr size_t kBlocksPerQuery = 64;

}  // namespace

PreviewJob::PreviewJob(Desk& desk, spool::Preview preview)
    : Job(desk, Lane::preview), preview_(std::move(preview)) {}

Job::Fill PreviewJob::fill(Outgoing& out) {
  if (state_ == State::ready) {
    wire::Request request{.path = preview_.path,
                          .attributes = preview_.attributes,
                          .user = user(),
                          .version = preview_.version};
    if (out.payload_room() == 0 || !out.has_room(wire::encoded_size_bound(request))) return Fill::blocked;
    request.id = request_id_ = desk_.expect(*this);
    CHECK(out.try_add(wire::Begin{.request = std::move(request), .resume = true, .growing = true}));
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
          desk_.outbox().preview_blocks(preview_.version, next_index_, kBlocksPerQuery);
      if (blocks.empty()) break;
      next_index_ = blocks.back().index + 1;
      for (const Block& block : blocks) {
        if (!std::ranges::binary_search(held_, block.index)) pending_.push_back(block.index);
      }
    } else if (add_block(out)) {
      pending_.pop_front();
    } else {
      return Fill::blocked;
    }
  }
  return Fill::finished;
}

bool PreviewJob::add_block(Outgoing& out) {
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
                       std::min<uint64_t>(std::min(data_.end(), end) - position_, out.piece_room())};
    if (range.length == 0) return false;
    position_ = range.end();
    out.add(Outgoing::kShortCommandBytes, preview_.data, range,
            [self = keep(this), range](const Outgoing::Piece& piece) -> std::optional<wire::Command> {
              if (piece.read)
                return wire::Data{self->preview_.version, range.offset, range.length, piece.payload_offset};
              self->state_ = State::stopped;  // It was probably truncated.
              return std::nullopt;
            });
  }
  return true;
}

Result<> PreviewJob::on_inventory(const wire::Inventory& inventory) {
  if (state_ != State::comparing) return Job::on_inventory(inventory);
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

void PreviewJob::on_answer(const wire::Answer& answer) {
  log::debug("{} will not be sent ahead: {}", printable(preview_.path), answer.error.message);
  state_ = State::stopped;
}

void PreviewJob::suspend() {
  if (state_ != State::stopped) state_ = State::ready;
  poke();
}

void PreviewJob::poke() {
  if (state_ == State::sending || state_ == State::ready) desk_.enqueue(*this);
}

bool PreviewJob::shares_directory_with(std::string_view path) const {
  return parent_of(path) == parent_of(preview_.path);
}

bool PreviewJob::retire() {
  state_ = State::stopped;
  over_ = true;
  desk_.forget(request_id_);
  return std::exchange(owns_temporary_, false);
}

void PreviewJob::drop() {
  if (retire()) desk_.send_soon(wire::Drop{preview_.version, preview_.path, user()});
}

}  // namespace penstock::send
