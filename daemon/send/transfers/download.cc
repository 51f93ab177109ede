#include "send/transfers/download.h"

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "base/buffer_pool.h"
#include "base/crash_point.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/file_hasher.h"
#include "base/result.h"
#include "send/message_packer.h"
#include "wire/messages.h"

namespace penstock::send {
namespace {

using Kind = spool::Outcome::Kind;

class Download final : public OperationTransfer {
 public:
  Download(TransferContext& context, spool::Operation operation)
      : OperationTransfer(context, Lane::quick, std::move(operation)) {}

  Fill fill(MessagePacker& packer) override {
    if (is_cancelled()) cancel();
    if (is_over()) return Fill::finished;
    wire::Request request = make_request(0);
    if (!packer.has_room(wire::encoded_size_bound(request))) return Fill::blocked;
    std::optional<spool::Content> content = open_content();
    if (!content) return Fill::finished;
    memory_ = std::move(content->memory);
    request.id = request_id_ = context_.expect(*this);
    request.offset = received_until_;
    request.length = range_.end() - received_until_;
    CHECK(packer.try_add(request));
    return Fill::finished;
  }

  Result<> on_data(const wire::Data& data, const std::shared_ptr<const Buffer>& payload) override {
    if (data.offset < received_until_) return fail(EPROTO, "the receiver sent data that is out of order");
    // A receiver without Capability::blocks goes on to the end of the file, until it is told to stop.
    const uint64_t start = std::min(data.offset, range_.end());
    skip_to(start);
    received_until_ = std::min(data.offset + data.length, range_.end());
    copy(start, payload->payload().subspan(data.payload_offset, received_until_ - start), payload);
    report_progress(received_until_ - range_.offset);
    crash_point("send.fetched_piece");
    if (received_until_ == range_.end() && !operation_.fingerprint) {
      stop_receiving();
      after_copying([this] { complete(); });
    }
    return {};
  }

  void on_answer(const wire::Answer& answer) override {
    request_id_ = 0;
    after_copying([this, answer] { take(answer); });
  }

  bool awaits_reply() const override { return request_id_ != 0; }
  void cancel() override { interrupt(); }

  void interrupt() override {
    stop_receiving();
    after_copying([this] { finish(Kind::interrupted); });
  }

 private:
  /// One that is in the memory, or on its way there, and that the hasher has yet to hear of.
  struct Piece {
    Extent range;
    std::optional<std::optional<HashedBlock>> copied;
  };

  MutableBytes memory_of(Extent part) const {
    return {memory_.get() + (part.offset - range_.offset), part.length};
  }

  /// Holes are not sent.
  void skip_to(uint64_t offset) {
    std::ranges::fill(memory_of({received_until_, offset - received_until_}), std::byte{0});
  }

  /// Somebody waits for a single block, and would wait longer for another thread.
  void copy(uint64_t offset, Bytes bytes, std::shared_ptr<const Buffer> payload) {
    Piece& piece = pieces_.emplace_back(Piece{{offset, bytes.size()}});
    const auto work = [bytes, owner = memory_, target = memory_of(piece.range)] {
      std::copy_n(bytes.data(), bytes.size(), target.data());
      return HashedBlock::of(bytes);
    };
    if (range_.length <= kBlockBytes || context_.copiers() == nullptr) {
      piece.copied = work();
      hash_copied();
      return;
    }
    context_.copiers()->run(
        work, [self = keep(this), &piece, payload = std::move(payload)](std::optional<HashedBlock> block) {
          piece.copied = block;
          self->hash_copied();
        });
  }

  void hash_copied() {
    for (; !pieces_.empty() && pieces_.front().copied; pieces_.pop_front()) {
      const Piece& piece = pieces_.front();
      hasher_.write(piece.range.offset, memory_of(piece.range), *piece.copied);
    }
    if (pieces_.empty() && next_ && !is_over()) std::exchange(next_, {})();
  }

  /// The memory is the spool's again once the operation has finished. It replaces any earlier task.
  void after_copying(std::function<void()> task) {
    next_ = std::move(task);
    hash_copied();
  }

  /// The pieces ascend, so the hasher reads nothing back and cannot fail.
  static Checksum checksum_by(FileHasher& hasher) { return *hasher.finish(-1); }

  void take(const wire::Answer& answer) {
    const bool has_sent = answer.kind == wire::AnswerKind::done || answer.kind == wire::AnswerKind::stopped;
    if (!has_sent) {
      finish(Kind::refused, answer.error);
    } else if (operation_.fingerprint &&
               answer.digest != wire::digest_of_blocks(checksum_by(hasher_).blocks)) {
      finish(Kind::refused, {EBADMSG, "it keeps arriving damaged. Check the network."});
    } else if (answer.kind == wire::AnswerKind::done) {
      complete();
    } else {
      if (operation_.fingerprint) start_over_with_last_block();
      context_.enqueue(*this);  // For the next link.
    }
  }

  /// The next answer vouches for whole blocks from there on, as the last has for those before.
  void start_over_with_last_block() {
    received_until_ = std::max(range_.offset, round_down(received_until_, kBlockBytes));
    for (const Block& block : checksum_by(hasher_).blocks) {
      if (extent_of_block(block.index).end() <= received_until_) vouched_.push_back(block);
    }
    hasher_ = FileHasher();
  }

  void complete() {
    skip_to(range_.end());
    hasher_.resize(range_.end());
    Checksum content = checksum_by(hasher_);
    content.replace(vouched_);
    finish({.kind = Kind::done, .checksum = std::move(content)});
  }

  void stop_receiving() {
    if (request_id_ == 0) return;
    context_.forget(request_id_);
    context_.send_soon(wire::Cancel{std::exchange(request_id_, 0)});
  }

  const Extent range_ = operation_.range;
  std::shared_ptr<std::byte> memory_;
  uint64_t request_id_ = 0;  ///< Of the request that has not been answered.
  uint64_t received_until_ = range_.offset;
  std::deque<Piece> pieces_;
  std::function<void()> next_;
  FileHasher hasher_;
  std::vector<Block> vouched_;  ///< By the answers of earlier links.
};

}  // namespace

std::shared_ptr<OperationTransfer> make_download(TransferContext& context, spool::Operation operation) {
  return std::make_shared<Download>(context, std::move(operation));
}

}  // namespace penstock::send
