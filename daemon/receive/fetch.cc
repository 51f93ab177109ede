#include "receive/fetch.h"

#include <algorithm>

#include "receive/operations.h"

namespace penstock::receive {
namespace {

constexpr size_t kExtentsPerSearch = 256;

}  // namespace

Fetch::Fetch(Channel& channel, wire::Request request)
    : channel_(channel), request_(std::move(request)), searched_(request_.offset) {
  channel_.run(
      channel_.destination().staging(), [this] { return open_delivered(channel_.scope(), request_); },
      [this](Result<RegularFile> file) {
        busy_ = false;
        if (file) {
          file_ = std::move(file->fd);
        } else {
          result_ = fail(std::move(file.error()));
        }
      });
}

bool Fetch::advance() {
  if (busy_ || answered_) return false;
  send_pieces();
  const bool more = !extents_.empty() || searched_ < request_.size_bytes;
  if (more && result_ && !stopped_) {
    if (!extents_.empty()) return read_piece();
    find_data();
  } else if (pieces_.empty()) {
    answered_ = true;
    if (file_) channel_.dispose_of(std::move(file_));
    if (more && result_) {
      channel_.reply(wire::Answer{request_.id, wire::AnswerKind::stopped});
    } else {
      channel_.answer(request_, result_);
    }
  }
  return false;
}

void Fetch::find_data() {
  busy_ = true;
  channel_.run(
      channel_.destination().staging(),
      [fd = file_.get(), from = searched_, to = request_.size_bytes]() mutable {
        std::deque<Extent> extents;
        while (extents.size() < kExtentsPerSearch) {
          const std::optional<Extent> data = next_data(fd, from, to);
          if (!data) break;
          from = extents.emplace_back(*data).end();
        }
        return extents;
      },
      [this](std::deque<Extent> extents) {
        busy_ = false;
        searched_ = extents.size() < kExtentsPerSearch ? request_.size_bytes : extents.back().end();
        extents_ = std::move(extents);
      });
}

bool Fetch::read_piece() {
  if (!channel_.has_room()) return false;
  // An export that hangs keeps what it has, so it leaves as many buffers to the others.
  BufferPool& pool = channel_.services().send_pool;
  size_t& taken = channel_.destination().pieces_in_reading();
  if (channel_.services().has_several_exports && taken >= pool.available()) return false;
  Buffer buffer = pool.try_acquire();
  if (!buffer) return false;
  Extent& data = extents_.front();
  const Extent range{data.offset, std::min<uint64_t>(data.length, channel_.max_payload_bytes())};
  data = {range.end(), data.length - range.length};
  if (data.length == 0) extents_.pop_front();

  ++taken;
  channel_.reserve();
  Piece& piece = pieces_.emplace_back(Piece{range, std::move(buffer)});
  channel_.destination().crews().read(
      file_.get(), piece.buffer.payload().first(range.length), range.offset,
      channel_.counted([&piece](Result<> read) { piece.read = std::move(read); }));
  return true;
}

void Fetch::send_pieces() {
  for (; !pieces_.empty() && pieces_.front().read; pieces_.pop_front()) {
    Piece& piece = pieces_.front();
    --channel_.destination().pieces_in_reading();
    if (result_) result_ = std::move(*piece.read);
    if (result_) {
      channel_.send_reserved({request_.id, piece.range.offset, piece.range.length}, std::move(piece.buffer));
    } else {
      channel_.release();
    }
  }
}

}  // namespace penstock::receive
