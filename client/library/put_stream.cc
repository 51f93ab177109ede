#include "library/put_stream.h"

#include <algorithm>
#include <chrono>

#include "base/text.h"

namespace penstock::client {
namespace {

/// A batch leaves early once it is worth a message of its own, or the walk is slow.
constexpr uint64_t kBatchPayloadBytes = 4 * kMiB;
constexpr Duration kBatchDelay = std::chrono::milliseconds(100);

}  // namespace

void PutStream::add(Source source, Fd data) {
  if (timed_out_) return;
  batch_.add_paths(source.target);
  protocol::PutTerms& terms = *batch_.add_terms();
  terms.set_may_be_there(source.may_be_there);
  terms.set_spares_other(source.spares_other());
  batch_data_.push_back(std::move(data));
  batch_bytes_ += source.status.st_size;
  unanswered_.emplace(next_ticket_++, std::move(source));
  if (batch_data_.size() == protocol::kMaxFrameDescriptors || batch_bytes_ >= kBatchPayloadBytes ||
      batch_.ByteSizeLong() >= protocol::kFullFrameBytes || steady_time() - last_flush_ >= kBatchDelay) {
    flush();
  }
}

void PutStream::flush() {
  if (batch_data_.empty()) return;
  while (!timed_out_ && on_their_way() > protocol::kMaxPutsOnTheirWay) await_reply();
  if (!call_) call_.emplace(gateway_.socket);
  timed_out_ = timed_out_ || !names_.catch_up() || !call_->send(batch_, gateway_.deadline, batch_data_);
  batch_.clear_paths();
  batch_.clear_terms();
  batch_data_.clear();
  batch_bytes_ = 0;
  last_flush_ = steady_time();
  while (!timed_out_ && take_reply(last_flush_)) {
  }
}

void PutStream::finish() {
  flush();
  while (!timed_out_ && !unanswered_.empty()) await_reply();
  if (call_ && timed_out_) call_->hang_up();
  // The daemon ends a connection that is idle for long, and tickets count from 0 on the next.
  call_.reset();
  next_ticket_ = taken_ = 0;
  if (remover_ != nullptr) remover_->finish();
}

/// What has been answered has been taken, whether the daemon tells or not.
uint64_t PutStream::on_their_way() const {
  return std::min<uint64_t>(unanswered_.size(), next_ticket_ - std::min(next_ticket_, taken_));
}

void PutStream::await_reply() {
  if (protocol::has_passed(gateway_.deadline) || !take_reply(gateway_.deadline)) timed_out_ = true;
}

bool PutStream::take_reply(Deadline deadline) {
  const std::optional<protocol::Reply> reply = call_->next(deadline);
  if (!reply) return false;
  taken_ = std::max(taken_, reply->taken());
  for (const protocol::File& file : reply->files()) take_answer(file, true);
  for (const protocol::File& file : reply->failures()) take_answer(file, false);
  if (remover_ != nullptr) remover_->advance();
  if (reply->has_progress()) tally_.report_progress(from_message(reply->progress()), unanswered_.size());
  return true;
}

void PutStream::take_answer(const protocol::File& answer, bool delivered) {
  auto entry = unanswered_.extract(answer.ticket());
  if (!entry) throw Error(EPROTO, "the daemon answered for a file that was not put");
  Source& source = entry.mapped();
  tally_.expected.subtract({1, static_cast<uint64_t>(source.status.st_size)});
  if (!delivered && answer.error() == EEXIST && source.spares_other()) {
    tally_.occupied.insert(source.target);
    tally_.failed.add(source.target);
    return;
  }
  if (!delivered) {
    tally_.report_failure(source, fmt::format("{} is not delivered: {}", printable(source.path),
                                              printable_message(answer.cause())));
    return;
  }
  Receipt receipt = receipt_from(answer);
  receipt.mode |= S_IFREG;
  receipt.source = source.path;
  tally_.report_receipt(receipt);
  if (remover_ == nullptr) return;
  // A daemon of release 1 does not tell.
  const bool has_holes =
      answer.skipped_holes() || source.status.st_blocks * S_BLKSIZE < source.status.st_size;
  remover_->remove(std::move(source), has_holes ? std::optional(answer.digest()) : std::nullopt);
}

}  // namespace penstock::client
