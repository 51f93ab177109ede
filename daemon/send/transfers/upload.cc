#include "send/transfers/upload.h"

#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <deque>
#include <iterator>
#include <utility>
#include <vector>

#include "base/crash_point.h"
#include "base/fd.h"
#include "base/file_hasher.h"
#include "base/memory_file.h"
#include "base/page_cache.h"
#include "base/result.h"
#include "base/sparse.h"
#include "base/units.h"
#include "send/message_packer.h"
#include "send/source_calls.h"
#include "send/transfers/borrowing.h"
#include "send/transfers/source_scan.h"
#include "send/transfers/upload_plan.h"
#include "wire/messages.h"

namespace penstock::send {
namespace {

using Kind = spool::Outcome::Kind;

/// One mismatch is bad luck. This many in a row is a fault that a person must find.
constexpr int kMaxMismatches = 3;
constexpr uint64_t kAllBlocks = UINT64_MAX;

class Upload final : public OperationTransfer {
 public:
  Upload(TransferContext& context, Lane lane, spool::Operation operation, const UploadStart& start)
      : OperationTransfer(context, lane, std::move(operation)),
        request_(make_request(0)),
        resume_(start.resume),
        kept_is_new_(operation_.kept_is_new),
        mismatches_(start.mismatched ? 1 : 0) {
    if (start.mismatched) request_.digest = start.mismatched;
  }

  Fill fill(MessagePacker& packer) override;
  bool round_off(MessagePacker& packer) override;
  void on_answer(const wire::Answer& answer) override;
  Result<> on_inventory(const wire::Inventory& inventory) override;
  bool awaits_reply() const override { return state_ == State::comparing || state_ == State::ended; }
  void suspend() override;
  void cancel() override {
    if (!awaits_reply()) give_up(Kind::interrupted, {});
  }
  void postpone(Error cause) override { give_up(Kind::postponed, std::move(cause)); }

 private:
  enum class State {
    unopened,
    scanning,   ///< The local copy is being examined, off the loop.
    ready,      ///< For Begin.
    comparing,  ///< Waits for the inventory.
    sending,
    ending,  ///< End is packed, behind pieces that are still being read.
    ended,   ///< Waits for the answer.
  };

  bool is_batch() const { return operation_.kind == spool::OperationKind::batch; }
  bool is_hashing() const { return !request_.digest && !is_batch(); }
  void open();
  void make_plan();
  void start_scan(bool hash);
  Result<SourceScan> scan(bool hash, const GoOn& go_on) const;
  void on_scanned(Result<SourceScan> found);
  void know(Checksum content);
  bool begin(MessagePacker& packer);
  void start_sending();
  /// Returns whether everything before `limit` is on its way.
  bool add_pieces(MessagePacker& packer, uint64_t limit);
  /// Returns false if there is no room. All before `limit` must be on its way.
  bool add_end(MessagePacker& packer, uint64_t limit);
  void add(MessagePacker& packer, size_t command_bytes, Extent range,
           MessagePacker::MakeCommand make_command);
  /// Returns whether the transfer goes on.
  bool accept(const MessagePacker::Piece& piece);
  std::optional<wire::Command> make_data(Extent range, const MessagePacker::Piece& piece);
  std::optional<wire::Command> make_end(const MessagePacker::Piece& piece);
  Result<> confirm_unchanged() const;
  void on_part_done(const wire::Answer& answer);
  void give_up(Kind kind, Error error);

  wire::Request request_;  ///< For a `put` it has no digest until the whole file has been read.
  State state_ = State::unopened;
  bool resume_;
  bool kept_is_new_;
  bool has_sent_ = false;
  int mismatches_;
  spool::Content content_;
  Checksum known_;  ///< Complete for the blocks before `known_blocks_`.
  uint64_t known_blocks_ = 0;
  std::optional<std::vector<Extent>> data_;  ///< From the last scan, as is the next.
  std::shared_ptr<const Fd> direct_;
  UploadPlan plan_;
  std::deque<wire::Borrow> to_borrow_;
  // For a batch, which goes in several parts if it outlasts a turn.
  uint64_t part_end_ = 0;
  std::vector<Block> reported_;  ///< For this part.
  Checksum confirmed_;           ///< For all that are done.
  bool skipped_holes_ = false;
  /// For a put: the reads of this turn that have not returned, and 1 for its End until that is reached.
  std::atomic<size_t> reads_due_ = 0;
  uint64_t packed_until_ = 0;  ///< The end of the last piece.
  FileHasher hasher_;          ///< Only while the digest is unknown.
};

Transfer::Fill Upload::fill(MessagePacker& packer) {
  if (is_cancelled()) cancel();
  if (is_over() || (source_device() && !awaits_reply() && !context_.sources().admit(*this)))
    return Fill::finished;
  if (state_ == State::unopened) open();
  if (is_over()) return Fill::finished;
  if (state_ == State::ready && !begin(packer)) return Fill::blocked;
  if (state_ != State::sending) return Fill::finished;
  if (!add_pieces(packer, operation_.size_bytes)) return Fill::blocked;
  // Last, since pieces that waited behind a long copy would fill the link's window.
  for (; !to_borrow_.empty(); to_borrow_.pop_front()) {
    if (!packer.try_add(to_borrow_.front())) return Fill::blocked;
  }
  return add_end(packer, operation_.size_bytes) ? Fill::finished : Fill::blocked;
}

bool Upload::add_end(MessagePacker& packer, uint64_t limit) {
  const size_t end_bytes = MessagePacker::kShortCommandBytes + sizeof(uint64_t) * content_.sent_before.size();
  if (!packer.has_room(end_bytes)) return false;
  state_ = State::ending;
  part_end_ = limit;
  add(packer, end_bytes, {},
      [self = keep(this)](const MessagePacker::Piece& piece) { return self->make_end(piece); });
  return true;
}

void Upload::open() {
  std::optional<spool::Content> content = open_content();
  if (!content) return;
  if (content->offset != 0) {
    // A small file comes this way only after a mismatch, or if messages are smaller still.
    Result<Fd> copy = copy_to_memory(content->data->get(), {content->offset, operation_.size_bytes});
    if (!copy) {
      finish(kind_of_failure(copy.error()), unreadable(copy.error()));
      return;
    }
    content->data = std::make_shared<const Fd>(std::move(*copy));
  }
  content_ = std::move(*content);
  state_ = State::ready;
  if (content_.checksum) {
    known_ = *std::exchange(content_.checksum, std::nullopt);
    known_blocks_ = kAllBlocks;
  }
  if (operation_.extends) {
    wire::Extension& extension = request_.extension.emplace(*operation_.extends);
    const std::span<const Block> tail =
        known_.blocks_in({extension.start(), known_.size_bytes - extension.start()});
    extension.digest = Checksum{known_.size_bytes, {tail.begin(), tail.end()}}.digest();
    request_.kept.reset();
    resume_ = false;
  }
  const bool hash = mismatches_ > 0 || (resume_ && known_blocks_ == 0);
  // A spooled file has a digest, so a hole that is none shows as a mismatch.
  if (hash || source_device()) start_scan(hash);
  resume_ |= operation_.is_resumable;
}

void Upload::start_scan(bool hash) {
  state_ = State::scanning;
  if (!source_device()) {
    context_.workers().run(
        [this, hash] { return scan(hash, [this] { return !over_; }); },
        [self = keep(this)](Result<SourceScan> found) { self->on_scanned(std::move(found)); });
    return;
  }
  auto found = std::make_shared<Result<SourceScan>>();
  SourceCalls::Call call{.transfer = keep(this),
                         .work = [this, hash, found](const GoOn& go_on) { *found = scan(hash, go_on); },
                         .done = [this, found] { on_scanned(std::move(*found)); }};
  context_.sources().start_soon(std::move(call));
}

/// Runs on another thread.
Result<SourceScan> Upload::scan(bool hash, const GoOn& go_on) const {
  const int fd = content_.data->get();
  Result<SourceScan> found = hash ? scan_content(fd, operation_.size_bytes, known_, content_.loans, go_on)
                                  : scan_data(fd, operation_.size_bytes, go_on);
  if (!found) TRY(explain_read(fail(found.error()), confirm_unchanged()));
  if (hash) TRY(confirm_unchanged());
  if (content_.open_past_cache) found->direct = content_.open_past_cache();
  return found;
}

void Upload::on_scanned(Result<SourceScan> found) {
  if (is_over()) return;
  if (!found) {
    give_up(kind_of_failure(found.error()), found.error());
    return;
  }
  if (found->content) {
    if (request_.digest && request_.digest != found->content->digest()) {
      give_up(Kind::damaged, {EBADMSG,
                              "the local copy no longer matches its digest. Check this node's disk and "
                              "memory, and write the file again."});
      return;
    }
    know(std::move(*found->content));
  }
  data_ = std::move(found->data);
  direct_ = std::move(found->direct);
  state_ = State::ready;
  context_.enqueue(*this);
}

void Upload::know(Checksum content) {
  request_.digest = content.digest();
  known_ = std::move(content);
  known_blocks_ = kAllBlocks;
}

void Upload::make_plan() {
  const int fd = content_.data->get();
  if (is_batch()) {
    plan_ = UploadPlan::of_blocks(fd, known_.blocks);
    return;
  }
  plan_ = data_ ? UploadPlan(*data_, request_.size_bytes) : UploadPlan(fd, request_.size_bytes);
  plan_.set_loans(content_.loans);
  if (request_.extension) plan_.start_at(request_.extension->start());
}

bool Upload::begin(MessagePacker& packer) {
  if (!packer.has_room(wire::encoded_size_bound(request_))) return false;
  make_plan();
  request_.id = context_.expect(*this);
  CHECK(packer.try_add(wire::Begin{.request = request_,
                                   .resume = resume_,
                                   .growing = is_batch(),
                                   .dense = plan_.is_dense(),
                                   .batch = is_batch(),
                                   .kept_is_new = kept_is_new_}));
  skipped_holes_ |= !plan_.is_dense();
  reads_due_ = 1;
  packed_until_ = 0;
  // From here on the receiver may have a temporary, so any further Begin resumes.
  if (std::exchange(resume_, !is_batch())) {
    state_ = State::comparing;
  } else {
    start_sending();
  }
  return true;
}

Result<> Upload::on_inventory(const wire::Inventory& inventory) {
  if (is_batch() && state_ == State::ended && reported_.size() <= wire::kMaxInventoryBlocks) {
    std::ranges::copy(inventory.blocks, std::back_inserter(reported_));
    return {};
  }
  if (state_ != State::comparing) return Transfer::on_inventory(inventory);
  for (const Block& block : inventory.blocks) TRY(plan_.compare(block, known_, known_blocks_));
  if (!inventory.last) return {};
  // An earlier put has left something, and only the digests of the source tell how much of that is of use.
  if (is_hashing() && known_blocks_ == 0 && !has_sent_ && !plan_.to_clear().empty()) {
    context_.forget(request_.id);
    start_scan(true);
    return {};
  }
  // These have been asked for twice.
  if (const std::vector<spool::Loan> failed = plan_.open_loans(); mismatches_ > 1 && !failed.empty()) {
    const spool::Outcome failure = failure_of(failed.front());
    give_up(failure.kind, failure.error);
    return {};
  }
  start_sending();
  context_.enqueue(*this);
  return {};
}

void Upload::start_sending() {
  state_ = State::sending;
  has_sent_ = true;
  to_borrow_ = borrowings(request_.version, plan_.open_loans());
  if (is_hashing()) hasher_ = FileHasher(plan_.kept_content());
}

bool Upload::add_pieces(MessagePacker& packer, uint64_t limit) {
  for (std::deque<Extent>& ranges = plan_.to_clear(); !ranges.empty(); ranges.pop_front()) {
    if (!packer.try_add(wire::Clear{request_.version, ranges.front().offset, ranges.front().length}))
      return false;
  }
  for (std::optional<Extent> data = plan_.next(); data && data->offset < limit; data = plan_.next()) {
    const uint64_t wanted =
        std::min({data->length, limit - data->offset, kBlockBytes - data->offset % kBlockBytes});
    const Extent range{data->offset, std::min<uint64_t>(wanted, packer.piece_room())};
    // A block that has a message to itself can be hashed on any thread, at both ends.
    if (range.length == 0 || (wanted == kBlockBytes && packer.payload_bytes() > 0)) return false;
    plan_.advance(range.length);
    packed_until_ = range.end();
    ++reads_due_;
    add(packer, MessagePacker::kShortCommandBytes, range,
        [self = keep(this), range](const MessagePacker::Piece& piece) {
          return self->make_data(range, piece);
        });
  }
  return true;
}

void Upload::add(MessagePacker& packer, size_t command_bytes, Extent range,
                 MessagePacker::MakeCommand make_command) {
  if (!source_device()) {
    packer.add(command_bytes, content_.data, range, std::move(make_command));
    return;
  }
  const int fd = content_.data->get();
  const auto read_source = [this, fd, direct = direct_, range](MutableBytes memory) {
    // An error is left for the ordinary read to report, which some file systems' rules for O_DIRECT do not
    // bind.
    const bool has_read =
        direct && suits_direct(range.offset, memory) && read_at(direct->get(), memory, range.offset);
    const Result<> read = has_read ? Result<>() : read_at(fd, memory, range.offset);
    // The reads return in any order, and the last one checks the source for all.
    const bool is_last = --reads_due_ == 0;
    return read && !is_last ? read : explain_read(read, confirm_unchanged());
  };
  packer.add(command_bytes, fd, range, read_source, std::move(make_command));
}

bool Upload::round_off(MessagePacker& packer) {
  const uint64_t limit = std::min(round_up(packed_until_, kBlockBytes), request_.size_bytes);
  if (state_ != State::sending) return false;
  if (plan_.position() < limit) {
    add_pieces(packer, limit);
    return true;
  }
  // A batch cannot resume, so it ends here. The rest keeps its place in the lane, ahead of later batches.
  return is_batch() && limit > 0 && !add_end(packer, limit);
}

bool Upload::accept(const MessagePacker::Piece& piece) {
  if (is_over()) return false;
  const bool needs_check = !source_device() && (!piece.read || piece.data.empty());
  const Result<> read = needs_check ? explain_read(piece.read, confirm_unchanged()) : piece.read;
  if (!read) give_up(kind_of_failure(read.error()), read.error());
  return read.has_value();
}

std::optional<wire::Command> Upload::make_data(Extent range, const MessagePacker::Piece& piece) {
  if (!accept(piece)) return std::nullopt;
  if (is_hashing()) hasher_.write(range.offset, piece.data, piece.block);
  report_progress(range.end());
  crash_point("send.piece");
  return wire::Data{request_.version, range.offset, range.length, piece.payload_offset};
}

std::optional<wire::Command> Upload::make_end(const MessagePacker::Piece& piece) {
  if (is_cancelled()) cancel();
  if (!accept(piece)) return std::nullopt;
  // The pieces ascend, so the hasher reads nothing back and cannot fail.
  if (is_hashing()) know(*hasher_.finish(-1));
  state_ = State::ended;
  if (is_batch()) return wire::EndBatch{request_.version, request_.id, content_.sent_before};
  crash_point("send.end_of_file");
  return wire::End{request_.version, *request_.digest};
}

Result<> Upload::confirm_unchanged() const {
  if (content_.confirm_unchanged) TRY(content_.confirm_unchanged());
  // What is missing from the end of a file looks like a hole, and is never read.
  struct stat status{};
  if (!is_batch() && ::fstat(content_.data->get(), &status) == 0 &&
      static_cast<uint64_t>(status.st_size) < request_.size_bytes) {
    return fail(
        unreadable({ENODATA, fmt::format("it has {} of {} bytes", status.st_size, request_.size_bytes)}));
  }
  return {};
}

void Upload::on_answer(const wire::Answer& answer) {
  // A file that the receiver has already is done without an End, but never without a digest.
  const bool has_digest = state_ == State::ended || (state_ == State::comparing && request_.digest);
  if (request_.extension && state_ == State::ended && answer.kind != wire::AnswerKind::done &&
      (answer.kind == wire::AnswerKind::mismatch || answer.error.code == ESTALE)) {
    request_.extension.reset();
    resume_ = false;
    state_ = State::ready;
    context_.enqueue(*this);
    return;
  }
  if (answer.kind == wire::AnswerKind::refused) {
    finish(answer);
    return;
  }
  if (!has_digest) {
    give_up(Kind::refused, {EPROTO, "the receiver answered before the end of the file. Upgrade both nodes."});
    return;
  }
  if (is_batch()) {
    on_part_done(answer);
    return;
  }
  if (answer.kind != wire::AnswerKind::mismatch) {
    finish(answer, operation_.digest ? std::nullopt : std::optional(std::move(known_)), skipped_holes_);
    return;
  }
  if (++mismatches_ >= kMaxMismatches) {
    give_up(Kind::refused, answer.error);
    return;
  }
  std::erase_if(content_.loans, [](const spool::Loan& loan) { return loan.is_local_too; });
  start_scan(true);
}

void Upload::on_part_done(const wire::Answer& answer) {
  confirmed_.replace(std::exchange(reported_, {}));
  std::erase_if(known_.blocks, [this](const Block& block) { return block.index * kBlockBytes < part_end_; });
  if (known_.blocks.empty() || answer.kind != wire::AnswerKind::done) {
    finish(answer, std::move(confirmed_));
    return;
  }
  content_.sent_before.clear();
  kept_is_new_ = false;
  state_ = State::ready;
}

void Upload::suspend() {
  if (state_ != State::sending) return;
  // A turn may end before it has got past what earlier ones sent.
  if (is_hashing() && plan_.position() / kBlockBytes > known_blocks_) {
    known_ = *hasher_.finish(-1);
    known_blocks_ = plan_.position() / kBlockBytes;
    // The digest of part of a block would match the receiver's, which has the same part.
    std::erase_if(known_.blocks, [this](const Block& block) { return block.index == known_blocks_; });
  }
  state_ = State::ready;
}

void Upload::give_up(Kind kind, Error error) {
  if (is_over()) return;
  context_.forget(request_.id);
  if (kind == Kind::postponed) report_progress(0);
  // What an earlier attempt has left is of use to the next, but an open stream must be ended.
  const bool leaves_temporary = kind == Kind::postponed && request_.id == 0;
  if (is_batch() && request_.id != 0) context_.send_soon(wire::EndBatch{request_.version, request_.id});
  if (resume_ && !leaves_temporary)
    context_.send_soon(wire::Drop{request_.version, request_.path, request_.user,
                                  operation_.is_resumable && kind == Kind::interrupted});
  finish(kind, std::move(error));
}

}  // namespace

std::shared_ptr<OperationTransfer> make_upload(TransferContext& context, spool::Operation operation,
                                               const UploadStart& start) {
  Lane lane = operation.size_bytes > spool::kLargeContentBytes ? Lane::large : Lane::small;
  if (operation.kind == spool::OperationKind::batch) lane = operation.kept ? Lane::leaving : Lane::ahead;
  return std::make_shared<Upload>(context, lane, std::move(operation), start);
}

}  // namespace penstock::send
