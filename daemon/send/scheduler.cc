#include "send/scheduler.h"

#include <algorithm>
#include <string_view>
#include <utility>
#include <variant>

#include "base/clock.h"
#include "base/crash_point.h"
#include "base/path.h"
#include "send/transfers/bare_request.h"
#include "send/transfers/download.h"
#include "send/transfers/small_file.h"
#include "send/transfers/upload.h"

namespace penstock::send {
namespace {

/// Beyond this, temporaries are left to the receiver's sweep.
constexpr size_t kMaxUrgent = spool::kMaxOperationsOut;

/// The outbox does not say which operation it has cancelled, so finding out takes a look at each. The more
/// there are, the more news share one look, whose share of the time thus stays the same. Nothing rests on its
/// being prompt: a transfer also looks at its own operation before its end of file leaves.
constexpr Duration kCancelDelayPerOperation = std::chrono::microseconds(50);

/// Renaming a directory can make a path below it too long for any message, where it would block its lane.
Result<> check_lengths(std::string_view path, std::string_view source = {}) {
  if (std::max(path.size(), source.size()) <= kMaxPathBytes) return {};
  return fail(ENAMETOOLONG, "the path is longer than {} bytes. Give it a shorter name.", kMaxPathBytes);
}

}  // namespace

Scheduler::Scheduler(EventLoop& loop, BufferPool& send_pool, std::unique_ptr<disk::Engine> engine,
                     spool::Outbox& outbox, std::function<void()> moved, size_t workers)
    : send_pool_(send_pool),
      outbox_(outbox),
      moved_(std::move(moved)),
      buffer_returned_(loop, [this] { wake(); }),
      send_timer_(loop, [this] { send_messages(); }),
      cancel_timer_(loop, [this] { find_cancelled(); }),
      engine_(std::move(engine)),
      workers_(std::in_place, loop, "rehash", spool::kMaxLargeOperationsOut),
      copiers_(workers > 1 ? std::make_unique<disk::Workers>(loop, "copy", workers) : nullptr),
      sources_(loop, {.enqueue = [this](Transfer& transfer) { enqueue(transfer); },
                      .wake = [this] { wake(); },
                      .is_yielding = [this] { return yielding_; }}),
      packer_(loop, *engine_, sources_, send_pool, [this] { wake(); }) {
  send_pool_.on_return([this] { buffer_returned_.ring(); });
}

Scheduler::~Scheduler() { stop(); }

bool Scheduler::stop() {
  send_pool_.on_return({});
  release_link();
  engine_.reset();
  for (const auto& transfer : operations()) transfer->abort();
  workers_.reset();
  copiers_.reset();
  return sources_.stop();
}

void Scheduler::use(link::Link& link) {
  has_link_ = true;
  packer_.use(&link);
  refresh();
}

void Scheduler::release_link() {
  has_link_ = others_wait_ = yielding_ = rounding_off_ = false;
  packer_.use(nullptr);
  unrounded_.clear();
  expected_.clear();
  if (question_) std::exchange(question_, nullptr)->suspend();
  pong_.reset();
}

void Scheduler::suspend() {
  release_link();
  for (const auto& transfer : operations()) transfer->suspend();
}

void Scheduler::interrupt() {
  release_link();
  for (const auto& transfer : operations()) transfer->interrupt();
  lanes_.prune();
}

void Scheduler::refresh() {
  if (has_link_ && !yielding_) {
    for (spool::Operation& operation : outbox_.take()) start(std::move(operation));
  }
  if (!cancel_timer_.running()) cancel_timer_.start(kCancelDelayPerOperation * operations_.size());
  wake();
}

void Scheduler::find_cancelled() {
  std::vector<std::shared_ptr<OperationTransfer>> cancelled;
  for (const auto& [id, transfer] : operations_) {
    if (transfer->is_cancelled()) cancelled.push_back(transfer);
  }
  for (const auto& transfer : cancelled) transfer->cancel();
  if (cancelled.empty()) return;
  lanes_.prune();
  wake();
}

void Scheduler::start(spool::Operation operation) {
  using Kind = spool::OperationKind;
  if (Result<> fits = check_lengths(operation.path, operation.source); !fits) {
    outbox_.finish(operation.id, {spool::Outcome::Kind::refused, std::move(fits.error())});
    return;
  }
  if (operation.kind == Kind::file || operation.kind == Kind::drop) end_batches(operation.version);
  if (operation.kind == Kind::drop) {
    send_soon(wire::Drop{operation.version, operation.path, operation.user});
    outbox_.finish(operation.id, {spool::Outcome::Kind::done});
    return;
  }
  std::shared_ptr<OperationTransfer> transfer = transfer_for(std::move(operation));
  if (transfer->operation().kind == Kind::batch) batches_[transfer->operation().id] = transfer;
  hand_over(std::move(transfer));
}

/// Those that have been sent in full are ahead of whatever follows.
void Scheduler::end_batches(spool::Id version) {
  for (auto next = batches_.begin(); next != batches_.end();) {
    const std::shared_ptr<OperationTransfer> batch = (next++)->second;
    if (batch->operation().version == version) batch->cancel();
  }
}

std::shared_ptr<OperationTransfer> Scheduler::transfer_for(spool::Operation operation) {
  using Kind = spool::OperationKind;
  if (operation.kind == Kind::fetch) return make_download(*this, std::move(operation));
  if (operation.kind == Kind::batch) return make_upload(*this, std::move(operation), {});
  if (operation.kind != Kind::file) return make_bare_request(*this, std::move(operation));
  const bool was_sent_ahead = !operation.sent_ahead_to.empty();
  const bool has_moved = was_sent_ahead && parent_of(operation.sent_ahead_to) != parent_of(operation.path);
  if (has_moved) send_soon(wire::Drop{operation.version, operation.sent_ahead_to, operation.user});
  // Only a stream waits its turn behind a batch.
  const bool needs_stream =
      was_sent_ahead || operation.kept || operation.borrows || operation.extends || operation.may_be_there;
  if (!needs_stream && operation.size_bytes <= kMaxSmallFileBytes)
    return make_small_file(*this, std::move(operation));
  const bool resume = (operation.attempted && operation.size_bytes > spool::kLargeContentBytes) ||
                      (was_sent_ahead && !has_moved) || operation.kept || operation.may_be_there;
  return make_upload(*this, std::move(operation), {.resume = resume});
}

void Scheduler::wake() {
  if (has_link_ && !send_timer_.running()) send_timer_.start(Duration(0));
}

void Scheduler::send_messages() {
  if (!has_link_) return;
  const bool paused = outbox_.paused();
  packer_.hold_payload(paused);
  totals_.sent_bytes += packer_.flush();
  while (packer_.open()) {
    if (pong_ && packer_.try_add(*pong_)) pong_.reset();
    while (!urgent_.empty() && packer_.try_add(urgent_.front())) urgent_.pop_front();
    if (yielding_) {
      rounding_off_ = !paused && round_off();
    } else if (urgent_.empty()) {
      lanes_.fill(packer_);
    }
    if (!packer_.close()) break;
  }
  totals_.sent_bytes += packer_.flush();
  moved_();
}

void Scheduler::start_yielding() {
  if (!yielding_) unrounded_ = operations();
  yielding_ = rounding_off_ = true;
}

bool Scheduler::round_off() {
  std::erase_if(unrounded_, [this](const std::shared_ptr<OperationTransfer>& transfer) {
    packer_.select(transfer);
    return transfer->is_over() || !transfer->round_off(packer_);
  });
  return !unrounded_.empty();
}

Result<> Scheduler::handle(const std::vector<wire::Command>& commands, link::Message message) {
  const auto payload = std::make_shared<const Buffer>(std::move(message.buffer));
  totals_.fetched_bytes += message.payload_bytes;
  wake();
  // A reply that nobody expects is for a transfer that has given up.
  for (const wire::Command& command : commands) {
    if (const auto* answer = std::get_if<wire::Answer>(&command)) {
      const std::shared_ptr<Transfer> transfer = expecting(answer->id);
      forget(answer->id);
      if (answer->kind == wire::AnswerKind::stopped && transfer && !yielding_) {
        return fail(EPROTO, "the receiver stopped a request for no reason");
      }
      if (answer->kind == wire::AnswerKind::mismatch) ++totals_.mismatches;
      crash_point("send.answered");
      if (transfer) transfer->on_answer(*answer);
    } else if (const auto* inventory = std::get_if<wire::Inventory>(&command)) {
      if (const std::shared_ptr<Transfer> transfer = expecting(inventory->id))
        TRY(transfer->on_inventory(*inventory));
    } else if (const auto* data = std::get_if<wire::Data>(&command)) {
      if (const std::shared_ptr<Transfer> transfer = expecting(data->stream))
        TRY(transfer->on_data(*data, payload));
    } else if (const auto* ping = std::get_if<wire::Ping>(&command)) {
      pong_ = wire::Pong{ping->number};
    } else if (const auto* yield = std::get_if<wire::Yield>(&command)) {
      others_wait_ = true;
      if (!yield->when_idle) start_yielding();
    } else {
      return fail(EPROTO, "the receiver sent a command out of place");
    }
  }
  return {};
}

void Scheduler::ask(wire::Request request, OnAnswer on_answer) {
  if (question_) question_->suspend();
  question_ = make_question(*this, std::move(request), std::move(on_answer));
  enqueue(*question_);
}

bool Scheduler::offer_to_yield() {
  // The receiver may be reading a large file, and until it was done nothing else would be sent.
  const auto may_take_long = [](const auto& entry) {
    const spool::Operation& operation = entry.second->operation();
    return operation.size_bytes > spool::kLargeContentBytes && entry.second->awaits_reply();
  };
  if (!has_link_ || std::ranges::any_of(operations_, may_take_long)) return false;
  start_yielding();
  wake();
  return true;
}

bool Scheduler::is_ready_to_yield() const {
  return yielding_ && !rounding_off_ && packer_.is_empty() &&
         std::ranges::none_of(expected_, [](const auto& entry) { return entry.second->awaits_reply(); });
}

void Scheduler::set_rate_limit(uint64_t bytes_per_second) {
  packer_.set_rate_limit(bytes_per_second);
  wake();
}

void Scheduler::enqueue(Transfer& transfer) {
  lanes_.enqueue(transfer);
  wake();
}

uint64_t Scheduler::expect(Transfer& transfer) {
  const uint64_t request_id = next_request_id_++;
  expected_.emplace(request_id, transfer.shared_from_this());
  return request_id;
}

void Scheduler::send_soon(wire::Command command) {
  if (urgent_.size() < kMaxUrgent) urgent_.push_back(std::move(command));
  wake();
}

void Scheduler::finish(OperationTransfer& transfer, spool::Outcome outcome) {
  const spool::Id id = transfer.operation().id;
  operations_.erase(id);
  batches_.erase(id);
  outbox_.finish(id, std::move(outcome));
  wake();
}

void Scheduler::hand_over(std::shared_ptr<OperationTransfer> successor) {
  enqueue(*successor);
  const spool::Id id = successor->operation().id;
  operations_[id] = std::move(successor);
}

std::shared_ptr<Transfer> Scheduler::expecting(uint64_t request_id) const {
  const auto found = expected_.find(request_id);
  return found == expected_.end() ? nullptr : found->second;
}

std::vector<std::shared_ptr<OperationTransfer>> Scheduler::operations() const {
  std::vector<std::shared_ptr<OperationTransfer>> transfers;
  transfers.reserve(operations_.size());
  for (const auto& [id, transfer] : operations_) transfers.push_back(transfer);
  return transfers;
}

}  // namespace penstock::send
