#include "send/single.h"

#include "base/crash_point.h"
#include "base/file_hasher.h"
#include "send/plan.h"
#include "send/upload.h"

namespace penstock::send {
namespace {

using Kind = spool::Outcome::Kind;

/// No file system leaves a hole in less than this.
constexpr uint64_t kSmallestHoleBytes = 4 * kKiB;

class BareJob final : public OperationJob {
 public:
  BareJob(Desk& desk, spool::Operation operation) : OperationJob(desk, Lane::quick, std::move(operation)) {}

  Fill fill(Outgoing& out) override {
    wire::Request request = make_request(0);
    const size_t command_bytes = wire::encoded_size_bound(request);
    if (!out.has_room(command_bytes)) return Fill::blocked;
    out.add(command_bytes, [self = keep(this), request = std::move(request)](const Outgoing::Piece&) mutable {
      return self->seal(std::move(request));
    });
    return Fill::finished;
  }

  void on_answer(const wire::Answer& answer) override { finish(answer); }
  bool awaits_reply() const override { return sent_; }

 private:
  std::optional<wire::Command> seal(wire::Request request) {
    if (is_cancelled()) cancel();
    if (is_over()) return std::nullopt;
    sent_ = true;
    request.id = desk_.expect(*this);
    return request;
  }

  bool sent_ = false;
};

class PackedJob final : public OperationJob {
 public:
  PackedJob(Desk& desk, spool::Operation operation) : OperationJob(desk, Lane::small, std::move(operation)) {}

  Fill fill(Outgoing& out) override {
    const uint64_t size = operation_.size_bytes;
    if (size > out.max_payload_bytes()) return stream_instead({});
    wire::Request request = make_request(0);
    const size_t command_bytes = wire::encoded_size_bound(request);
    if (!out.has_room(command_bytes) || out.payload_room() < size) return Fill::blocked;
    std::optional<spool::Content> content = open_content();
    if (!content) return Fill::finished;
    if (size > kSmallestHoleBytes && !is_dense(content->data->get(), size)) return stream_instead({});
    out.add(
        command_bytes, std::move(content->data), {0, size},
        [self = keep(this), request = std::move(request), confirm = std::move(content->confirm_unchanged)](
            const Outgoing::Piece& piece) mutable { return self->seal(std::move(request), piece, confirm); });
    return Fill::finished;
  }

  void on_answer(const wire::Answer& answer) override {
    if (answer.verdict == wire::Verdict::mismatch) {
      stream_instead({.mismatched = sent_digest_});
    } else {
      finish(answer, std::move(checksum_));
    }
  }

  bool awaits_reply() const override { return sent_digest_.has_value(); }

 private:
  std::optional<wire::Command> seal(wire::Request request, const Outgoing::Piece& piece,
                                    const std::function<Result<>()>& confirm_unchanged) {
    if (is_cancelled()) cancel();
    if (is_over()) return std::nullopt;
    if (Result<> unchanged = confirm_unchanged ? confirm_unchanged() : Result<>();
        !unchanged || !piece.read) {
      finish(Kind::damaged, unchanged ? unreadable(piece.read.error()) : std::move(unchanged.error()));
      return std::nullopt;
    }
    if (!request.digest) {
      FileHasher hasher;
      hasher.write(0, piece.data);
      checksum_ = *hasher.finish(-1);  // It has seen every byte, so it reads nothing and cannot fail.
      request.digest = checksum_->digest();
    }
    sent_digest_ = request.digest;
    request.id = desk_.expect(*this);
    request.offset = piece.payload_offset;
    crash_point("send.end_of_file");
    return request;
  }

  Fill stream_instead(const UploadStart& start) {
    over_ = true;
    desk_.hand_over(make_upload(desk_, operation_, start));
    return Fill::finished;
  }

  std::optional<Digest> sent_digest_;
  std::optional<Checksum> checksum_;  ///< For a `put`.
};

}  // namespace

std::shared_ptr<OperationJob> make_bare_job(Desk& desk, spool::Operation operation) {
  return std::make_shared<BareJob>(desk, std::move(operation));
}

std::shared_ptr<OperationJob> make_packed_job(Desk& desk, spool::Operation operation) {
  return std::make_shared<PackedJob>(desk, std::move(operation));
}

}  // namespace penstock::send
