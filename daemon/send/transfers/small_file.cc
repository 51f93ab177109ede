#include "send/transfers/small_file.h"

#include <optional>
#include <utility>

#include "base/crash_point.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/file_hasher.h"
#include "base/result.h"
#include "send/message_packer.h"
#include "send/transfers/upload.h"
#include "send/transfers/upload_plan.h"
#include "wire/messages.h"

namespace penstock::send {
namespace {

/// No file system leaves a hole in less than this.
constexpr uint64_t kSmallestHoleBytes = 4 * kKiB;

class SmallFile final : public OperationTransfer {
 public:
  SmallFile(TransferContext& context, spool::Operation operation)
      : OperationTransfer(context, Lane::small, std::move(operation)) {}

  Fill fill(MessagePacker& packer) override {
    const Extent whole{0, operation_.size_bytes};
    if (whole.length > packer.max_payload_bytes()) return stream_instead({});
    if (source_device() && !context_.sources().admit(*this)) return Fill::finished;
    wire::Request request = make_request(0);
    const size_t command_bytes = wire::encoded_size_bound(request);
    if (!packer.has_room(command_bytes) || packer.payload_room() < whole.length) return Fill::blocked;
    std::optional<spool::Content> content = open_content();
    if (!content) return Fill::finished;
    const int fd = content->data->get();
    MessagePacker::MakeCommand make =
        [self = keep(this), request = std::move(request)](const MessagePacker::Piece& piece) mutable {
          return self->make_command(std::move(request), piece);
        };
    if (source_device()) {
      packer.add(
          command_bytes, fd, whole,
          [this, source = std::move(*content)](MutableBytes memory) { return read_source(source, memory); },
          std::move(make));
    } else if (content->offset == 0 && has_holes(fd)) {
      return stream_instead({});
    } else {
      packer.add(command_bytes, std::move(content->data), {content->offset, whole.length}, std::move(make));
    }
    return Fill::finished;
  }

  void on_answer(const wire::Answer& answer) override {
    if (answer.kind == wire::AnswerKind::mismatch) {
      stream_instead({.mismatched = sent_digest_});
    } else {
      finish(answer, std::move(checksum_));
    }
  }

  bool awaits_reply() const override { return sent_digest_.has_value(); }

 private:
  bool has_holes(int fd) const {
    return operation_.size_bytes > kSmallestHoleBytes && !UploadPlan(fd, operation_.size_bytes).is_dense();
  }

  /// Runs on another thread.
  Result<> read_source(const spool::Content& source, MutableBytes memory) {
    source_has_holes_ = has_holes(source.data->get());
    const Result<> read = read_at(source.data->get(), memory, 0);
    return explain_read(read, source.confirm_unchanged ? source.confirm_unchanged() : Result<>());
  }

  std::optional<wire::Command> make_command(wire::Request request, const MessagePacker::Piece& piece) {
    if (is_cancelled()) cancel();
    if (is_over()) return std::nullopt;
    if (!piece.read) {
      const Error& cause = piece.read.error();
      finish(kind_of_failure(cause), source_device() ? cause : unreadable(cause));
      return std::nullopt;
    }
    if (source_has_holes_) {
      stream_instead({});
      return std::nullopt;
    }
    if (!request.digest) {
      FileHasher hasher;
      hasher.write(0, piece.data);
      checksum_ = *hasher.finish(-1);  // It has seen every byte, so it reads nothing and cannot fail.
      request.digest = checksum_->digest();
    }
    sent_digest_ = request.digest;
    request.id = context_.expect(*this);
    request.offset = piece.payload_offset;
    crash_point("send.end_of_file");
    return request;
  }

  Fill stream_instead(const UploadStart& start) {
    over_ = true;
    context_.hand_over(make_upload(context_, operation_, start));
    return Fill::finished;
  }

  bool source_has_holes_ = false;
  std::optional<Digest> sent_digest_;
  std::optional<Checksum> checksum_;  ///< For a `put`.
};

}  // namespace

std::shared_ptr<OperationTransfer> make_small_file(TransferContext& context, spool::Operation operation) {
  return std::make_shared<SmallFile>(context, std::move(operation));
}

}  // namespace penstock::send
