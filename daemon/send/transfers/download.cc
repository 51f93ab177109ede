#include "send/transfers/download.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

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
    if (outcome_) return Fill::finished;
    wire::Request request = make_request(0);
    if (!packer.has_room(wire::encoded_size_bound(request))) return Fill::blocked;
    if (!file_) {
      std::optional<spool::Content> content = open_content();
      if (!content) return Fill::finished;
      file_ = std::move(content->data);
    }
    request.id = request_id_ = context_.expect(*this);
    request.offset = received_until_;
    CHECK(packer.try_add(request));
    return Fill::finished;
  }

  Result<> on_data(const wire::Data& data, const std::shared_ptr<const Buffer>& payload) override {
    if (data.offset < received_until_ || data.offset + data.length > operation_.size_bytes) {
      return fail(EPROTO, "the receiver sent data that is out of order or beyond the end of the file");
    }
    received_until_ = data.offset + data.length;
    report_progress(received_until_);
    // The file is a hole already, and stays one where the receiver cannot tell its own holes.
    const Bytes bytes = trim_zeros(payload->payload().subspan(data.payload_offset, data.length));
    if (bytes.empty()) return {};
    hasher_.write(data.offset, bytes);
    ++writes_;
    context_.engine().write(file_->get(), bytes, data.offset, [self = keep(this), payload](Result<> written) {
      self->on_written(std::move(written));
    });
    return {};
  }

  void on_answer(const wire::Answer& answer) override {
    request_id_ = 0;
    if (answer.kind == wire::AnswerKind::stopped) {
      context_.enqueue(*this);  // For the next link.
      return;
    }
    if (answer.kind != wire::AnswerKind::done) {
      conclude({Kind::refused, answer.error});
      return;
    }
    hasher_.resize(operation_.size_bytes);
    // The pieces ascend, so the hasher reads nothing back and cannot fail.
    conclude({.kind = Kind::done, .checksum = *hasher_.finish(-1)});
  }

  bool awaits_reply() const override { return request_id_ != 0; }
  void cancel() override { interrupt(); }
  void interrupt() override {
    if (!outcome_) conclude({Kind::interrupted});
  }

 private:
  void on_written(Result<> written) {
    --writes_;
    crash_point("send.fetched_piece");
    if (written) {
      finish_if_idle();
      return;
    }
    conclude({is_shortage(written.error().code) ? Kind::postponed : Kind::refused,
              {written.error().code, fmt::format("cannot store it in the spool: {}. Check the spool's disk.",
                                                 written.error().message)}});
  }

  void conclude(spool::Outcome outcome) {
    if (request_id_ != 0) {
      context_.forget(request_id_);
      context_.send_soon(wire::Cancel{std::exchange(request_id_, 0)});
    }
    outcome_ = std::move(outcome);
    finish_if_idle();
  }

  void finish_if_idle() {
    if (outcome_ && writes_ == 0) finish(std::move(*outcome_));
  }

  std::shared_ptr<const Fd> file_;
  uint64_t request_id_ = 0;  ///< Of the request that has not been answered.
  uint64_t received_until_ = 0;
  FileHasher hasher_;
  size_t writes_ = 0;
  std::optional<spool::Outcome> outcome_;
};

}  // namespace

std::shared_ptr<OperationTransfer> make_download(TransferContext& context, spool::Operation operation) {
  return std::make_shared<Download>(context, std::move(operation));
}

}  // namespace penstock::send
