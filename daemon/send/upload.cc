#include "send/upload.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/crash_point.h"
#include "base/file_hasher.h"
#include "disk/reread.h"
#include "send/plan.h"

namespace penstock::send {
namespace {

using Kind = spool::Outcome::Kind;

/// One mismatch is bad luck. This many in a row is a fault that a person must find.
constexpr int kMaxMismatches = 3;
constexpr uint64_t kAllBlocks = UINT64_MAX;

class Upload final : public OperationJob {
 public:
  Upload(Desk& desk, Lane lane, spool::Operation operation, const UploadStart& start)
      : OperationJob(desk, lane, std::move(operation)),
        request_(make_request(0)),
        resume_(start.resume),
        mismatches_(start.mismatched ? 1 : 0) {
    if (start.mismatched) request_.digest = start.mismatched;
  }

  Fill fill(Outgoing& out) override;
  bool round_off(Outgoing& out) override;
  void on_answer(const wire::Answer& answer) override;
  Result<> on_inventory(const wire::Inventory& inventory) override;
  bool awaits_reply() const override { return state_ == State::comparing || state_ == State::ended; }
  void suspend() override;
  void cancel() override {
    if (!awaits_reply()) give_up(Kind::interrupted, {});
  }

 private:
  enum class State {
    unopened,
    hashing,    ///< The local copy is being read, off the loop.
    ready,      ///< For Begin.
    comparing,  ///< Waits for the inventory.
    sending,
    ending,  ///< End is packed, behind pieces that are still being read.
    ended,   ///< Waits for the answer.
  };

  void open();
  void hash_local_copy();
  void on_hashed(Result<Checksum> content);
  void know(Checksum content);
  bool begin(Outgoing& out);
  void start_sending();
  /// Returns whether everything before `limit` is on its way.
  bool add_pieces(Outgoing& out, uint64_t limit);
  std::optional<wire::Command> seal_piece(Extent range, const Outgoing::Piece& piece);
  std::optional<wire::Command> seal_end();
  Result<> confirm_unchanged() const;
  void give_up(Kind kind, Error error);

  wire::Request request_;  ///< For a `put` it has no digest until the whole file has been read.
  State state_ = State::unopened;
  bool resume_;
  int mismatches_;
  spool::Content content_;
  Checksum known_;  ///< Complete for the blocks before `known_blocks_`.
  uint64_t known_blocks_ = 0;
  Plan plan_;
  uint64_t packed_until_ = 0;  ///< The end of the last piece.
  FileHasher hasher_;          ///< Only while the digest is unknown.
};

Job::Fill Upload::fill(Outgoing& out) {
  if (is_cancelled()) cancel();
  if (!is_over() && state_ == State::unopened) open();
  if (is_over()) return Fill::finished;
  if (state_ == State::ready && !begin(out)) return Fill::blocked;
  if (state_ != State::sending) return Fill::finished;
  if (!add_pieces(out, operation_.size_bytes) || !out.has_room(Outgoing::kShortCommandBytes))
    return Fill::blocked;
  state_ = State::ending;
  out.add(Outgoing::kShortCommandBytes,
          [self = keep(this)](const Outgoing::Piece&) { return self->seal_end(); });
  return Fill::finished;
}

void Upload::open() {
  std::optional<spool::Content> content = open_content();
  if (!content) return;
  content_ = std::move(*content);
  state_ = State::ready;
  if (content_.checksum) {
    known_ = *std::exchange(content_.checksum, std::nullopt);
    known_blocks_ = kAllBlocks;
  }
  if (mismatches_ > 0 || (resume_ && known_blocks_ == 0)) hash_local_copy();
}

void Upload::hash_local_copy() {
  state_ = State::hashing;
  desk_.workers().run([this] { return disk::reread(content_.data->get(), operation_.size_bytes, over_); },
                      [self = keep(this)](Result<Checksum> content) { self->on_hashed(std::move(content)); });
}

void Upload::on_hashed(Result<Checksum> content) {
  if (is_over()) return;
  if (Result<> unchanged = confirm_unchanged(); !unchanged) return give_up(Kind::damaged, unchanged.error());
  if (!content) return give_up(Kind::damaged, unreadable(content.error()));
  if (request_.digest && request_.digest != content->digest()) {
    return give_up(Kind::damaged, {EBADMSG,
                                   "the local copy no longer matches its digest. Check this node's disk and "
                                   "memory, and write the file again."});
  }
  know(std::move(*content));
  state_ = State::ready;
  desk_.enqueue(*this);
}

void Upload::know(Checksum content) {
  request_.digest = content.digest();
  known_ = std::move(content);
  known_blocks_ = kAllBlocks;
}

bool Upload::begin(Outgoing& out) {
  if (!out.has_room(wire::encoded_size_bound(request_))) return false;
  const int fd = content_.data->get();
  request_.id = desk_.expect(*this);
  CHECK(out.try_add(
      wire::Begin{.request = request_, .resume = resume_, .dense = is_dense(fd, request_.size_bytes)}));
  plan_ = Plan(fd, request_.size_bytes);
  packed_until_ = 0;
  // From here on the receiver may have a temporary, so any further Begin resumes.
  if (std::exchange(resume_, true)) {
    state_ = State::comparing;
  } else {
    start_sending();
  }
  return true;
}

Result<> Upload::on_inventory(const wire::Inventory& inventory) {
  if (state_ != State::comparing) return Job::on_inventory(inventory);
  for (const Block& block : inventory.blocks) TRY(plan_.compare(block, known_, known_blocks_));
  if (!inventory.last) return {};
  start_sending();
  desk_.enqueue(*this);
  return {};
}

void Upload::start_sending() {
  state_ = State::sending;
  if (!request_.digest) hasher_ = FileHasher(plan_.kept_content());
}

bool Upload::add_pieces(Outgoing& out, uint64_t limit) {
  for (std::deque<Extent>& ranges = plan_.to_clear(); !ranges.empty(); ranges.pop_front()) {
    if (!out.try_add(wire::Clear{request_.version, ranges.front().offset, ranges.front().length}))
      return false;
  }
  for (std::optional<Extent> data = plan_.next(); data && data->offset < limit; data = plan_.next()) {
    const Extent range{data->offset,
                       std::min<uint64_t>({data->length, out.piece_room(), limit - data->offset})};
    if (range.length == 0) return false;
    plan_.advance(range.length);
    packed_until_ = range.end();
    out.add(
        Outgoing::kShortCommandBytes, content_.data, range,
        [self = keep(this), range](const Outgoing::Piece& piece) { return self->seal_piece(range, piece); });
  }
  return true;
}

bool Upload::round_off(Outgoing& out) {
  const uint64_t limit = std::min(round_up(packed_until_, kBlockBytes), request_.size_bytes);
  if (state_ != State::sending || plan_.position() >= limit) return false;
  add_pieces(out, limit);
  return true;
}

std::optional<wire::Command> Upload::seal_piece(Extent range, const Outgoing::Piece& piece) {
  if (is_over()) return std::nullopt;
  if (!piece.read) {
    const Result<> unchanged = confirm_unchanged();
    give_up(Kind::damaged, unchanged ? unreadable(piece.read.error()) : unchanged.error());
    return std::nullopt;
  }
  if (!request_.digest) hasher_.write(range.offset, piece.data);
  report_progress(range.end());
  crash_point("send.piece");
  return wire::Data{request_.version, range.offset, range.length, piece.payload_offset};
}

std::optional<wire::Command> Upload::seal_end() {
  if (is_cancelled()) cancel();
  if (is_over()) return std::nullopt;
  if (Result<> unchanged = confirm_unchanged(); !unchanged) {
    give_up(Kind::damaged, std::move(unchanged.error()));
    return std::nullopt;
  }
  // The pieces ascend, so the hasher reads nothing back and cannot fail.
  if (!request_.digest) know(*hasher_.finish(-1));
  state_ = State::ended;
  crash_point("send.end_of_file");
  return wire::End{request_.version, *request_.digest};
}

Result<> Upload::confirm_unchanged() const {
  if (content_.confirm_unchanged) TRY(content_.confirm_unchanged());
  // What is missing from the end of a file looks like a hole, and is never read.
  struct stat status{};
  if (::fstat(content_.data->get(), &status) == 0 &&
      static_cast<uint64_t>(status.st_size) < request_.size_bytes) {
    return fail(
        unreadable({ENODATA, fmt::format("it has {} of {} bytes", status.st_size, request_.size_bytes)}));
  }
  return {};
}

void Upload::on_answer(const wire::Answer& answer) {
  // A file that the receiver has already is done without an End, but never without a digest.
  const bool has_digest = state_ == State::ended || (state_ == State::comparing && request_.digest);
  if (answer.verdict == wire::Verdict::refused) return finish(answer);
  if (!has_digest) {
    return give_up(Kind::refused,
                   {EPROTO, "the receiver answered before the end of the file. Upgrade both nodes."});
  }
  if (answer.verdict != wire::Verdict::mismatch) {
    return finish(answer, operation_.digest ? std::nullopt : std::optional(std::move(known_)));
  }
  if (++mismatches_ >= kMaxMismatches) return give_up(Kind::refused, answer.error);
  hash_local_copy();
}

void Upload::suspend() {
  if (state_ != State::sending) return;
  // A turn may end before it has got past what earlier ones sent.
  if (!request_.digest && plan_.position() / kBlockBytes > known_blocks_) {
    known_ = *hasher_.finish(-1);
    known_blocks_ = plan_.position() / kBlockBytes;
    // The digest of part of a block would match the receiver's, which has the same part.
    std::erase_if(known_.blocks, [this](const Block& block) { return block.index == known_blocks_; });
  }
  state_ = State::ready;
}

void Upload::give_up(Kind kind, Error error) {
  if (is_over()) return;
  desk_.forget(request_.id);
  if (resume_) desk_.send_soon(wire::Drop{request_.version, request_.path, request_.user});
  finish(kind, std::move(error));
}

}  // namespace

std::shared_ptr<OperationJob> make_upload(Desk& desk, spool::Operation operation, const UploadStart& start) {
  const Lane lane = operation.size_bytes > spool::kLargeContentBytes ? Lane::large : Lane::small;
  return std::make_shared<Upload>(desk, lane, std::move(operation), start);
}

}  // namespace penstock::send
