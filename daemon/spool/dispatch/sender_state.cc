#include "spool/dispatch/sender_state.h"

#include <utility>

namespace penstock::spool {

void SenderState::set_report(PeerReport report) {
  if (report.state != report_.state || report.cause != report_.cause ||
      report.as_of_retry != report_.as_of_retry)
    ++revision_;
  report_ = std::move(report);
}

bool SenderState::is_refused_since(uint64_t retry) const {
  return is_refused() && report_.as_of_retry >= retry;
}

bool SenderState::is_unreachable_since(uint64_t retry) const {
  return report_.state == PeerState::absent && !report_.cause.empty() && report_.as_of_retry >= retry;
}

void SenderState::set_paused(bool paused) {
  paused_ = paused;
  ++revision_;
  post_news();
}

uint64_t SenderState::ask_to_retry() {
  const uint64_t retry = ++retries_;
  post_news();
  return retry;
}

void SenderState::post_news() {
  has_news_ = true;
  alarm_.ring_now();
}

void SenderState::notify() {
  const Lock lock(listener_mutex_);
  if (listener_) listener_();
}

void SenderState::set_listener(std::function<void()> listener) {
  const Lock lock(listener_mutex_);
  listener_ = std::move(listener);
}

}  // namespace penstock::spool
