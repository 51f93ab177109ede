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
    const Extent whole{0, operation_.size_bytes};
    if (whole.length > out.max_payload_bytes()) return stream_instead({});
    if (source_device() && !desk_.sources().admit(*this)) return Fill::finished;
    wire::Request request = make_request(0);
    const size_t command_bytes = wire::encoded_size_bound(request);
    if (!out.has_room(command_bytes) || out.payload_room() < whole.length) return Fill::blocked;
    std::optional<spool::Content> content = open_content();
    if (!content) return Fill::finished;
    const int fd = content->data->get();
    Outgoing::Seal sealer = [self = keep(this),
                             request = std::move(request)](const Outgoing::Piece& piece) mutable {
      return self->seal(std::move(request), piece);
    };
    if (source_device()) {
      out.add(
          command_bytes, fd, whole,
          [this, source = std::move(*content)](MutableBytes memory) { return read_source(source, memory); },
          std::move(sealer));
    } else if (has_holes(fd)) {
      return stream_instead({});
    } else {
      out.add(command_bytes, std::move(content->data), whole, std::move(sealer));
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
    return operation_.size_bytes > kSmallestHoleBytes && !Plan(fd, operation_.size_bytes).is_dense();
  }

  /// Runs on another thread.
  Result<> read_source(const spool::Content& source, MutableBytes memory) {
    source_has_holes_ = has_holes(source.data->get());
    const Result<> read = read_at(source.data->get(), memory, 0);
    return explain_read(read, source.confirm_unchanged ? source.confirm_unchanged() : Result<>());
  }

  std::optional<wire::Command> seal(wire::Request request, const Outgoing::Piece& piece) {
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

  bool source_has_holes_ = false;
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
