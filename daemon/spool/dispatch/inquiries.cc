#include "spool/dispatch/inquiries.h"

#include <algorithm>
#include <utility>

namespace penstock::spool {
namespace {

/// A peer that has come back must not pass for down until the sender's backoff ends, so it is tried at once.
/// A closed port says no within a millisecond. If the answer takes longer than this, it is not awaited again.
constexpr Duration kRetryPatience = std::chrono::seconds(1);
/// How long the failure of such an attempt is believed.
constexpr Duration kRetryInterval = std::chrono::milliseconds(20);
/// A connected receiver that answers no look for this long counts as down. A file server can take seconds.
constexpr Duration kLongestSilence = std::chrono::seconds(30);
constexpr int kMostDamagedArrivals = 3;
constexpr Duration kInquiryPoll = std::chrono::milliseconds(100);

bool reads_content(const Operation& operation) {
  return operation.kind != OperationKind::look && operation.kind != OperationKind::list;
}

}  // namespace

std::unique_ptr<Inquiry> Inquiries::post(Operation operation, Content content) {
  operation.progress = std::make_shared<Progress>();
  const auto state = std::make_shared<State>(State{std::move(operation), std::move(content), runtime_.now()});
  {
    const Lock lock(mutex_);
    waiting_.push_back(state);
  }
  sender_.notify();
  return std::make_unique<Inquiry>(*this, state);
}

std::optional<bool> Inquiries::allows_deleting() {
  const Lock lock(mutex_);
  return has_met_peer_ ? std::optional(report_.peer.allow_delete) : std::nullopt;
}

std::string Inquiries::problem() const {
  const Lock lock(mutex_);
  return options_.shows_destination && has_met_peer_ ? refusal() : "";
}

std::string Inquiries::refusal_of(const Operation& operation) const {
  if (operation.kind != OperationKind::compare)
    return !reads_content(operation) || operation.fingerprint ? refusal() : "";
  if (report_.peer.capabilities.has(Capability::compare)) return "";
  return "the receiver is of an older release, which cannot tell what it has. Upgrade it, or do without "
         "--update and --watch.";
}

std::string Inquiries::refusal() const {
  if (!report_.peer.capabilities.has(Capability::browse))
    return "the receiver is of an older release, so the mount cannot show the destination. Upgrade it, or "
           "set view = \"own\".";
  if (!report_.peer.allow_browse)
    return "the export does not let the mount show the destination. Set allow_browse = true on the receiver, "
           "or view = \"own\" here.";
  return "";
}

void Inquiries::set_report(const PeerReport& report) {
  const Lock lock(mutex_);
  if (report_.as_of_retry < retry_ && report.as_of_retry >= retry_) {
    are_retries_slow_ = runtime_.now() - retried_at_ >= kRetryPatience;
    retried_at_ = runtime_.now();
  }
  report_ = report;
  has_met_peer_ |= report.state == PeerState::connected;
  if (report.state != PeerState::connected) silent_since_.reset();
  for (const SharedState& state : waiting_) {
    if (state->wake) state->wake();
  }
  news_.notify_all();
}

bool Inquiries::wants_link() {
  const Lock lock(mutex_);
  return !waiting_.empty() || !out_.empty();
}

std::vector<Operation> Inquiries::take() {
  const Lock lock(mutex_);
  std::vector<Operation> taken;
  if (report_.state != PeerState::connected) return taken;
  auto reading =
      std::ranges::count_if(out_, [](const auto& entry) { return reads_content(entry.second->operation); });
  std::erase_if(waiting_, [&](const SharedState& state) REQUIRES(mutex_) {
    const bool is_read = reads_content(state->operation);
    // An older receiver would end the link at a request that it does not know.
    if (const std::string cause = refusal_of(state->operation); !cause.empty()) {
      state->outcome = {.kind = Outcome::Kind::refused, .error = {EHOSTDOWN, cause}};
      if (state->wake) state->wake();
      news_.notify_all();
      return true;
    }
    // Half of the places are left to looks.
    if (out_.size() == kMaxInquiriesOut || (is_read && std::cmp_equal(reading, kMaxInquiriesOut / 2)))
      return false;
    reading += is_read ? 1 : 0;
    if (!is_read && !silent_since_) silent_since_ = runtime_.now();
    state->operation.id = ids_.next();
    out_.emplace(state->operation.id, state);
    taken.push_back(state->operation);
    return true;
  });
  return taken;
}

std::optional<Content> Inquiries::content_of(Id operation) {
  const Lock lock(mutex_);
  const auto found = out_.find(operation);
  return found == out_.end() ? std::nullopt : std::optional(found->second->content);
}

bool Inquiries::finish(Id operation, Outcome& outcome) {
  Lock lock(mutex_);
  const auto entry = out_.extract(operation);
  if (!entry) return false;
  State& state = *entry.mapped();
  const bool is_answered = outcome.kind == Outcome::Kind::done || outcome.kind == Outcome::Kind::refused;
  if (is_answered || out_.empty()) silent_since_.reset();
  const bool is_damaged = outcome.error.code == EBADMSG && ++state.damaged_arrivals < kMostDamagedArrivals;
  if (is_answered && !is_damaged) {
    state.outcome = std::move(outcome);
  } else if (!state.operation.progress->cancelled) {
    waiting_.push_front(entry.mapped());
  }
  if (state.wake) state.wake();
  news_.notify_all();
  const bool has_more = !waiting_.empty();
  lock.unlock();
  if (has_more) sender_.notify();
  return true;
}

bool Inquiries::is_worth_retrying(State& state) {
  const Instant now = runtime_.now();
  if (state.retry == 0) {
    if (report_.as_of_retry >= retry_ && now - retried_at_ >= kRetryInterval) {
      retry_ = sender_.ask_to_retry();
      retried_at_ = now;
    }
    state.retry = retry_;
  }
  return report_.as_of_retry < state.retry && !are_retries_slow_ && now - retried_at_ < kRetryPatience;
}

Result<> Inquiries::check_answer_may_come(State& state) {
  if (!report_.cause.empty())
    return is_worth_retrying(state) ? Result<>() : fail(EHOSTDOWN, "{}", report_.cause);
  const Instant now = runtime_.now();
  const Duration longest = std::min(kLongestSilence, options_.stall_timeout.value_or(kLongestSilence));
  if (silent_since_ && now - *silent_since_ >= longest)
    return fail(EHOSTDOWN, "the export has not answered for {}", format_duration(longest));
  // Reading a large file takes its time, and a stalled export shows in the looks.
  if (options_.stall_timeout && !reads_content(state.operation) &&
      now - state.posted >= 2 * *options_.stall_timeout)
    return fail(EIO, "the receiver has not come to it in {}", format_duration(now - state.posted));
  return {};
}

Inquiry::~Inquiry() {
  Lock lock(owner_.mutex_);
  state_->wake = {};
  state_->operation.progress->cancelled = true;
  std::erase(owner_.waiting_, state_);
  const bool is_out = owner_.out_.contains(state_->operation.id);
  lock.unlock();
  if (is_out) owner_.sender_.notify();
}

Result<Outcome> Inquiry::await(Call& call) {
  while (true) {
    const Result<> wanted = call.check_wanted();
    const Lock lock(owner_.mutex_);
    if (state_->outcome && state_->outcome->error.code == EHOSTDOWN) return fail(state_->outcome->error);
    if (state_->outcome) return std::move(*state_->outcome);
    TRY(wanted);
    TRY(owner_.check_answer_may_come(*state_));
    if (call.can_park()) {
      state_->wake = call.waker();
      return fail(kNotYet, "it waits");
    }
    owner_.news_.wait_until(owner_.mutex_, steady_time() + kInquiryPoll);
  }
}

std::optional<Outcome> Inquiry::await_until(Instant deadline) {
  const Lock lock(owner_.mutex_);
  while (!state_->outcome && owner_.news_.wait_until(owner_.mutex_, deadline)) {
  }
  return std::exchange(state_->outcome, std::nullopt);
}

}  // namespace penstock::spool
