#include "send/transfers/download.h"

#include <algorithm>
#include <cstdint>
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
    const Bytes bytes = payload->payload().subspan(data.payload_offset, received_until_ - start);
    std::copy_n(bytes.data(), bytes.size(), memory_->data() + (start - range_.offset));
    hasher_.write(start, bytes);
    report_progress(received_until_ - range_.offset);
    crash_point("send.fetched_piece");
    if (received_until_ == range_.end()) complete();
    return {};
  }

  void on_answer(const wire::Answer& answer) override {
    request_id_ = 0;
    if (answer.kind == wire::AnswerKind::stopped) {
      context_.enqueue(*this);  // For the next link.
    } else if (answer.kind == wire::AnswerKind::done) {
      complete();
    } else {
      conclude({Kind::refused, answer.error});
    }
  }

  bool awaits_reply() const override { return request_id_ != 0; }
  void cancel() override { interrupt(); }
  void interrupt() override { conclude({Kind::interrupted}); }

 private:
  /// Holes are not sent.
  void skip_to(uint64_t offset) {
    std::ranges::fill(std::span(*memory_).subspan(received_until_ - range_.offset, offset - received_until_),
                      std::byte{0});
  }

  void complete() {
    skip_to(range_.end());
    hasher_.resize(range_.end());
    // The pieces ascend, so the hasher reads nothing back and cannot fail.
    conclude({.kind = Kind::done, .checksum = *hasher_.finish(-1)});
  }

  void conclude(spool::Outcome outcome) {
    if (request_id_ != 0) {
      context_.forget(request_id_);
      context_.send_soon(wire::Cancel{std::exchange(request_id_, 0)});
    }
    finish(std::move(outcome));
  }

  const Extent range_ = operation_.range;
  std::shared_ptr<std::vector<std::byte>> memory_;
  uint64_t request_id_ = 0;  ///< Of the request that has not been answered.
  uint64_t received_until_ = range_.offset;
  FileHasher hasher_;
};

}  // namespace

std::shared_ptr<OperationTransfer> make_download(TransferContext& context, spool::Operation operation) {
  return std::make_shared<Download>(context, std::move(operation));
}

}  // namespace penstock::send
