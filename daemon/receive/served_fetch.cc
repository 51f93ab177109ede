#include "receive/served_fetch.h"

#include <fcntl.h>

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <utility>

#include "base/buffer_pool.h"
#include "base/fd.h"
#include "base/file_system_kind.h"
#include "base/page_cache.h"
#include "base/result.h"
#include "receive/export/browse.h"
#include "receive/export/directory.h"
#include "receive/export/operations.h"
#include "receive/link_context.h"
#include "wire/messages.h"

namespace penstock::receive {
namespace {

constexpr size_t kExtentsPerSearch = 256;
constexpr uint64_t kDirectFromBytes = 64 * kMiB;
constexpr uint64_t kDirectAlignment = 4 * kKiB;

bool is_dense(const RegularFile& file) {
  return static_cast<uint64_t>(file.status.st_blocks) * S_BLKSIZE >= file.size_bytes();
}

/// Others may take the flag and then refuse the read, or have nothing to gain.
bool suits_direct_reads(int fd) { return is_ext4_or_xfs(file_system_of(fd)); }

}  // namespace

ServedFetch::ServedFetch(LinkContext& context, wire::Request request)
    : context_(context), request_(std::move(request)), end_(request_.size_bytes), searched_(request_.offset) {
  context_.run(
      request_.fingerprint ? context_.destination().pools().browsing() : context_.destination().writing(),
      [this] { return open(); },
      [this](Result<RegularFile> file) {
        busy_ = false;
        if (file) {
          if (request_.length > 0) limit_to_range(*file);
          file_ = std::move(file->fd);
        } else {
          result_ = fail(std::move(file.error()));
        }
      });
}

/// Runs on another thread.
Result<RegularFile> ServedFetch::open() const {
  RegularFile file = TRY(request_.fingerprint ? open_by_fingerprint(context_.binding(), request_)
                                              : open_delivered(context_.binding(), request_));
  // A file that is read from end to end would push all else out of the cache, and be slower for it.
  const bool is_whole_blocks = request_.length > 0 && request_.length % kBlockBytes == 0 &&
                               request_.offset % kBlockBytes == 0 &&
                               request_.offset + request_.length <= file.size_bytes();
  if (context_.services().direct_io && is_whole_blocks && is_dense(file) &&
      file.size_bytes() >= kDirectFromBytes && context_.max_payload_bytes() % kDirectAlignment == 0 &&
      suits_direct_reads(file.fd.get()) && !is_cached(file.fd.get(), request_.offset)) {
    ::fcntl(file.fd.get(), F_SETFL, O_DIRECT);
  }
  return file;
}

void ServedFetch::limit_to_range(const RegularFile& file) {
  end_ = std::min(request_.offset + request_.length, file.size_bytes());
  // Looking for the next hole would go through all the rest of the file, for each of its blocks.
  if ((!is_dense(file) && !request_.fingerprint) || searched_ >= end_) return;
  extents_.push_back({searched_, end_ - searched_});
  searched_ = end_;
}

bool ServedFetch::advance() {
  if (busy_ || answered_) return false;
  send_pieces();
  const bool more = !extents_.empty() || searched_ < end_;
  if (more && result_ && !stopped_) {
    if (!extents_.empty()) return read_piece();
    find_data();
  } else if (pieces_.empty()) {
    conclude(more ? wire::AnswerKind::stopped : wire::AnswerKind::done);
  }
  return false;
}

void ServedFetch::conclude(wire::AnswerKind kind) {
  if (!request_.fingerprint) {
    answered_ = true;
    if (file_) context_.dispose_of(std::move(file_));
    if (result_) {
      context_.reply(wire::Answer{request_.id, kind});
    } else {
      context_.answer(request_, result_);
    }
    return;
  }
  busy_ = true;
  context_.run(
      context_.destination().pools().browsing(),
      [this, file = std::move(file_)] {
        return file ? confirm_fingerprint(file.get(), request_) : Result<>();
      },
      [this, kind](const Result<>& unchanged) {
        answered_ = true;
        // The pieces ascend, so the hasher reads nothing back and cannot fail.
        context_.answer_reader(request_, unchanged ? result_ : unchanged,
                               {.kind = kind, .digest = wire::digest_of_blocks(hasher_.finish(-1)->blocks)});
      });
}

void ServedFetch::find_data() {
  busy_ = true;
  context_.run(
      context_.destination().writing(),
      [fd = file_.get(), from = searched_, to = end_]() mutable {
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
        searched_ = extents.size() < kExtentsPerSearch ? end_ : extents.back().end();
        extents_ = std::move(extents);
      });
}

bool ServedFetch::read_piece() {
  if (!context_.has_room()) return false;
  // An export that hangs keeps what it has, so it leaves as many buffers to the others.
  BufferPool& pool = context_.services().send_pool;
  size_t& taken = context_.destination().pieces_in_reading();
  if (context_.services().has_several_exports && taken >= pool.available()) return false;
  Buffer buffer = pool.try_acquire();
  if (!buffer) return false;
  Extent& data = extents_.front();
  const Extent range{data.offset, std::min<uint64_t>(data.length, context_.max_payload_bytes())};
  data = {range.end(), data.length - range.length};
  if (data.length == 0) extents_.pop_front();

  ++taken;
  context_.reserve();
  Piece& piece = pieces_.emplace_back(Piece{range, std::move(buffer)});
  if (request_.fingerprint) {
    read_and_hash(piece);
  } else {
    context_.destination().pools().read(
        file_.get(), piece.bytes(), range.offset,
        context_.counted([&piece](Result<> read) { piece.read = std::move(read); }));
  }
  return true;
}

/// On one thread, so that it is hashed while it is in that processor's cache.
void ServedFetch::read_and_hash(Piece& piece) {
  context_.run(
      context_.destination().pools().browsing(),
      [fd = file_.get(), bytes = piece.bytes(),
       offset = piece.range.offset]() -> Result<std::optional<HashedBlock>> {
        TRY(read_at(fd, bytes, offset));
        return HashedBlock::of(bytes);
      },
      [&piece](const Result<std::optional<HashedBlock>>& block) {
        piece.block = block.value_or(std::nullopt);
        piece.read = block ? Result<>() : fail(block.error());
      });
}

void ServedFetch::send_pieces() {
  for (; !pieces_.empty() && pieces_.front().read; pieces_.pop_front()) {
    Piece& piece = pieces_.front();
    --context_.destination().pieces_in_reading();
    if (result_) result_ = std::move(*piece.read);
    if (result_ && request_.fingerprint) hasher_.write(piece.range.offset, piece.bytes(), piece.block);
    const bool is_zeros = piece.block && !piece.block->digest;
    if (result_ && !is_zeros) {
      context_.send_reserved({request_.id, piece.range.offset, piece.range.length}, std::move(piece.buffer));
    } else {
      context_.release();
    }
  }
}

}  // namespace penstock::receive
