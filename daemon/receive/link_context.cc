#include "receive/link_context.h"

#include <fmt/format.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "base/buffer_pool.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/result.h"
#include "base/text.h"
#include "link/link.h"
#include "receive/export.h"
#include "receive/export/commit.h"
#include "receive/refusal.h"
#include "receive/status.h"
#include "wire/messages.h"

namespace penstock::receive {
namespace {

/// A full disk refuses every file. After this many on one link, the rest show in the status only.
constexpr size_t kLoggedRefusals = 10;

/// Far less than a sender usually bears. Too little would cost only a new link.
constexpr Duration kLongestBreak = std::chrono::seconds(1);

void count_commit(ReceiverStatus& status, uint64_t size_bytes, Duration latency) {
  const double seconds = std::chrono::duration<double>(latency).count();
  ++status.commits;
  status.committed_bytes += size_bytes;
  status.commit_latency.sum_seconds += seconds;
  for (size_t index = 0; index < Latencies::kBoundsSeconds.size(); ++index) {
    if (seconds <= Latencies::kBoundsSeconds[index]) ++status.commit_latency.counts[index];
  }
}

}  // namespace

LinkContext::LinkContext(Services& services, Export& destination, const wire::Hello& hello, link::Link& link,
                         std::function<void()> wake)
    : services_(services),
      destination_(destination),
      binding_(destination.bind(hello)),
      link_(&link),
      max_payload_bytes_(link.max_payload_bytes()),
      wake_(std::move(wake)),
      stay_awake_(services.loop, [this] { note_awake(); }) {
  if (hello.probe) return;
  listed_ = services_.stats.add({.node = binding_->node,
                                 .address = link.peer_address(),
                                 .spool_id = binding_->spool_id,
                                 .key_name = printable(link.key_name()),
                                 .export_name = printable(destination.options().name),
                                 .transport = link.transport(),
                                 .connected_at_ns = services_.loop.runtime().wall_ns(),
                                 .missing_protections = binding_->capabilities.missing_protections()});
}

void LinkContext::keep_to(const ExportState& state) {
  if (!binding_->has_standby) return;
  binding_->anchor = state.anchor;
  note_awake();
}

/// Once it is too late it stays so: what is read after a break may have been sent before it.
void LinkContext::note_awake() {
  if (binding_->may_be_left_behind()) return;
  binding_->awake_until = services_.loop.now() + kLongestBreak;
  stay_awake_.start(kLongestBreak / 4);
}

uint64_t LinkContext::ask_presence() {
  if (!is_fenced()) return 0;
  wake_();
  return pings_.ask();
}

Presence LinkContext::presence(uint64_t ping) const {
  if (pings_.is_answered(ping)) return Presence::confirmed;
  return link_ == nullptr ? Presence::gone : Presence::unknown;
}

void LinkContext::reply(const wire::Command& command) {
  if (link_ == nullptr) return;
  const std::string encoded = wire::encode(command);
  if (replies_.empty() || commands_in_last_ == wire::kMaxCommandsPerMessage ||
      replies_.back().commands.size() + encoded.size() > link::kMaxCommandBytes) {
    replies_.emplace_back();
    commands_in_last_ = 0;
  }
  replies_.back().commands += encoded;
  ++commands_in_last_;
  wake_();
}

void LinkContext::answer(const wire::Request& request, const Result<>& result, bool maybe_done) {
  if (result) {
    reply(wire::Answer{.id = request.id, .kind = wire::AnswerKind::done, .sums = request.sums});
    return;
  }
  if (link_ == nullptr) return;
  const Error error = explain(binding_->options, request, result.error());
  ++refusals_;
  const log::Level level = refusals_ <= kLoggedRefusals ? log::Level::warning : log::Level::debug;
  if (log::enabled(level)) log::write(level, fmt::format("refused {}: {}", binding_->node, error.message));
  services_.stats.update([&](ReceiverStatus& status) {
    ++status.refusals;
    status.last_refusal = error.message;
  });
  refuse({request.id, wire::AnswerKind::refused, error, maybe_done});
}

void LinkContext::answer_reader(const wire::Request& request, const Result<>& result, wire::Answer success) {
  if (result) {
    success.id = request.id;
    reply(success);
  } else if (const int code = result.error().code; code == EACCES || code == ESTALE) {
    refuse({request.id, wire::AnswerKind::refused, explain(binding_->options, request, result.error())});
  } else {
    answer(request, result);
  }
}

void LinkContext::refuse(wire::Answer refusal) {
  if (!binding_->has_standby) {
    reply(refusal);
    return;
  }
  run(
      destination_.writing(),
      [&binding = binding()] { return !binding.may_be_left_behind() && binding.open_root(); },
      [this, refusal = std::move(refusal)](bool is_usable) {
        if (is_usable) reply(refusal);
        should_leave_to_standby_ |= !is_usable;
      });
}

void LinkContext::answer(const PendingCommit& file) {
  if (file.mismatch) {
    const Error error = explain(binding_->options, file.request, file.result.error());
    reply(wire::Answer{file.request.id, wire::AnswerKind::mismatch, error});
    return;
  }
  if (file.result && !file.request.rehearsal) {
    services_.stats.update([&](ReceiverStatus& status) {
      count_commit(status, file.request.size_bytes, services_.loop.now() - file.received_at);
      if (listed_) ++(*listed_)->commits;
    });
  }
  answer(file.request, file.result, file.maybe_done);
}

void LinkContext::count_received(size_t payload_bytes) {
  services_.stats.update([&](ReceiverStatus& status) {
    status.received_bytes += payload_bytes;
    if (listed_) (*listed_)->received_bytes += payload_bytes;
  });
}

bool LinkContext::has_room() const {
  return link_ != nullptr && link_->credits() > replies_.size() + reserved_;
}

void LinkContext::send_reserved(const wire::Data& data, Buffer payload) {
  release();
  if (link_ == nullptr) return;
  services_.stats.update([&](ReceiverStatus& status) { status.fetched_bytes += data.length; });
  replies_.push_back({wire::encode(data), std::move(payload), data.length});
  commands_in_last_ = 1;
  wake_();
}

void LinkContext::flush() {
  if (const std::optional<wire::Ping> ping = pings_.take_due()) reply(*ping);
  while (!replies_.empty() && link_->credits() > 0) {
    link_->send(std::move(replies_.front()));
    replies_.pop_front();
  }
}

void LinkContext::detach() {
  link_ = nullptr;
  binding_->cancelled = true;
  replies_.clear();
  if (listed_) services_.stats.remove(*std::exchange(listed_, std::nullopt));
}

}  // namespace penstock::receive
