#include "send/courier.h"

#include <algorithm>

#include "base/crash_point.h"
#include "base/path.h"
#include "send/download.h"
#include "send/single.h"
#include "send/upload.h"

namespace penstock::send {
namespace {

/// Beyond this, temporaries are left to the receiver's sweep.
constexpr size_t kMaxUrgent = spool::kMaxOperationsOut;

/// Renaming a directory can make a path below it too long for any message, where it would block its lane.
Result<> check_lengths(std::string_view path, std::string_view source = {}) {
  if (std::max(path.size(), source.size()) <= kMaxPathBytes) return {};
  return fail(ENAMETOOLONG, "the path is longer than {} bytes. Give it a shorter name.", kMaxPathBytes);
}

}  // namespace

Courier::Courier(EventLoop& loop, BufferPool& send_pool, std::unique_ptr<disk::Engine> engine,
                 spool::Outbox& outbox, std::function<void()> moved)
    : send_pool_(send_pool),
      outbox_(outbox),
      moved_(std::move(moved)),
      pump_timer_(loop, [this] { pump(); }),
      engine_(std::move(engine)),
      workers_(std::in_place, loop, "rehash", spool::kMaxLargeOperationsOut),
      sources_(loop, {.enqueue = [this](Job& job) { enqueue(job); },
                      .wake = [this] { wake(); },
                      .is_yielding = [this] { return yielding_; }}),
      outgoing_(loop, *engine_, sources_, send_pool, [this] { wake(); }) {
  send_pool_.on_return([this] { wake(); });
}

Courier::~Courier() { stop(); }

bool Courier::stop() {
  send_pool_.on_return({});
  release_link();
  engine_.reset();
  for (const auto& job : operations()) job->abort();
  workers_.reset();
  return sources_.stop();
}

void Courier::use(link::Link& link) {
  has_link_ = true;
  outgoing_.use(&link);
  refresh();
}

void Courier::release_link() {
  has_link_ = others_wait_ = yielding_ = rounding_off_ = false;
  outgoing_.use(nullptr);
  expected_.clear();
  pong_.reset();
  for (const auto& [version, preview] : previews_) preview->suspend();
}

void Courier::suspend() {
  release_link();
  for (const auto& job : operations()) job->suspend();
}

void Courier::interrupt() {
  release_link();
  for (const auto& job : operations()) job->interrupt();
  lanes_.prune();
}

void Courier::refresh() {
  if (has_link_ && !yielding_) {
    for (spool::Operation& operation : outbox_.take()) {
      if (Result<> fits = check_lengths(operation.path, operation.source); !fits) {
        outbox_.finish(operation.id, {spool::Outcome::Kind::refused, std::move(fits.error())});
      } else {
        hand_over(job_for(std::move(operation)));
      }
    }
  }
  refresh_previews();
  std::vector<std::shared_ptr<OperationJob>> cancelled;
  for (const auto& [id, job] : operations_) {
    if (job->is_cancelled()) cancelled.push_back(job);
  }
  for (const auto& job : cancelled) job->cancel();
  if (!cancelled.empty()) lanes_.prune();
  wake();
}

std::shared_ptr<OperationJob> Courier::job_for(spool::Operation operation) {
  if (operation.kind == spool::OperationKind::fetch) return make_download(*this, std::move(operation));
  if (operation.kind != spool::OperationKind::file) return make_bare_job(*this, std::move(operation));
  bool resume = operation.attempted && operation.size_bytes > spool::kLargeContentBytes;
  bool previewed = false;
  if (const auto preview = previews_.find(operation.version); preview != previews_.end()) {
    previewed = true;
    if (!preview->second->shares_directory_with(operation.path)) preview->second->drop();
    resume |= preview->second->retire();
  }
  // Only a stream waits its turn behind the preview's.
  if (!previewed && operation.size_bytes <= kMaxPackedBytes)
    return make_packed_job(*this, std::move(operation));
  return make_upload(*this, std::move(operation), {.resume = resume});
}

void Courier::refresh_previews() {
  const std::vector<spool::Preview> listed = outbox_.previews();
  const size_t dropped = std::erase_if(previews_, [&](const auto& entry) {
    const auto still = std::ranges::find(listed, entry.first, &spool::Preview::version);
    if (still != listed.end() && entry.second->shares_directory_with(still->path)) return false;
    entry.second->drop();
    return true;
  });
  if (dropped > 0) lanes_.prune();
  for (const spool::Preview& preview : listed) {
    std::shared_ptr<PreviewJob>& job = previews_[preview.version];
    if (!job) {
      job = std::make_shared<PreviewJob>(static_cast<Desk&>(*this), preview);
      const auto has_version = [&](const auto& entry) {
        return entry.second->operation().version == preview.version;
      };
      if (!check_lengths(preview.path) || std::ranges::any_of(operations_, has_version)) job->retire();
    }
    job->poke();
  }
}

void Courier::wake() {
  if (has_link_ && !pump_timer_.running()) pump_timer_.start(Duration(0));
}

void Courier::pump() {
  if (!has_link_) return;
  const bool paused = outbox_.paused();
  outgoing_.hold_payload(paused);
  totals_.sent_bytes += outgoing_.flush();
  while (outgoing_.open()) {
    if (pong_ && outgoing_.try_add(*pong_)) pong_.reset();
    while (!urgent_.empty() && outgoing_.try_add(urgent_.front())) urgent_.pop_front();
    if (yielding_) {
      rounding_off_ = false;
      for (const auto& job : operations()) {
        outgoing_.select(job);
        rounding_off_ |= !paused && job->round_off(outgoing_);
      }
    } else if (urgent_.empty()) {
      lanes_.fill(outgoing_);
    }
    if (!outgoing_.close()) break;
  }
  totals_.sent_bytes += outgoing_.flush();
  moved_();
}

Result<> Courier::handle(const std::vector<wire::Command>& commands, link::Message message) {
  const auto payload = std::make_shared<const Buffer>(std::move(message.buffer));
  totals_.fetched_bytes += message.payload_bytes;
  wake();
  // A reply that nobody expects is for a job that has given up.
  for (const wire::Command& command : commands) {
    if (const auto* answer = std::get_if<wire::Answer>(&command)) {
      const std::shared_ptr<Job> job = expecting(answer->id);
      forget(answer->id);
      if (answer->kind == wire::AnswerKind::stopped && job && !yielding_) {
        return fail(EPROTO, "the receiver stopped a request for no reason");
      }
      if (answer->kind == wire::AnswerKind::mismatch) ++totals_.mismatches;
      crash_point("send.answered");
      if (job) job->on_answer(*answer);
    } else if (const auto* inventory = std::get_if<wire::Inventory>(&command)) {
      if (const std::shared_ptr<Job> job = expecting(inventory->id)) TRY(job->on_inventory(*inventory));
    } else if (const auto* data = std::get_if<wire::Data>(&command)) {
      if (const std::shared_ptr<Job> job = expecting(data->stream)) TRY(job->on_data(*data, payload));
    } else if (const auto* ping = std::get_if<wire::Ping>(&command)) {
      pong_ = wire::Pong{ping->number};
    } else if (const auto* yield = std::get_if<wire::Yield>(&command)) {
      others_wait_ = true;
      if (!yield->when_idle) yielding_ = rounding_off_ = true;
    } else {
      return fail(EPROTO, "the receiver sent a command out of place");
    }
  }
  return {};
}

bool Courier::offer_to_yield() {
  // The receiver may be reading a large file, and until it was done nothing else would be sent.
  const auto may_take_long = [](const auto& entry) {
    const spool::Operation& operation = entry.second->operation();
    return operation.size_bytes > spool::kLargeContentBytes && entry.second->awaits_reply();
  };
  const auto compares = [](const auto& preview) { return preview.second->awaits_reply(); };
  if (!has_link_ || std::ranges::any_of(operations_, may_take_long) ||
      std::ranges::any_of(previews_, compares))
    return false;
  yielding_ = rounding_off_ = true;
  wake();
  return true;
}

bool Courier::is_ready_to_yield() const {
  return yielding_ && !rounding_off_ && outgoing_.is_empty() &&
         std::ranges::none_of(expected_, [](const auto& entry) { return entry.second->awaits_reply(); });
}

void Courier::set_rate_limit(uint64_t bytes_per_second) {
  outgoing_.set_rate_limit(bytes_per_second);
  wake();
}

void Courier::enqueue(Job& job) {
  lanes_.enqueue(job);
  wake();
}

uint64_t Courier::expect(Job& job) {
  expected_.emplace(next_request_id_, job.shared_from_this());
  return next_request_id_++;
}

void Courier::send_soon(wire::Command command) {
  if (urgent_.size() < kMaxUrgent) urgent_.push_back(std::move(command));
  wake();
}

void Courier::finish(OperationJob& job, spool::Outcome outcome) {
  const spool::Id id = job.operation().id;
  operations_.erase(id);
  outbox_.finish(id, std::move(outcome));
  wake();
}

void Courier::hand_over(std::shared_ptr<OperationJob> successor) {
  enqueue(*successor);
  const spool::Id id = successor->operation().id;
  operations_[id] = std::move(successor);
}

std::shared_ptr<Job> Courier::expecting(uint64_t request_id) const {
  const auto found = expected_.find(request_id);
  return found == expected_.end() ? nullptr : found->second;
}

std::vector<std::shared_ptr<OperationJob>> Courier::operations() const {
  std::vector<std::shared_ptr<OperationJob>> jobs;
  jobs.reserve(operations_.size());
  for (const auto& [id, job] : operations_) jobs.push_back(job);
  return jobs;
}

}  // namespace penstock::send
