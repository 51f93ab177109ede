#include "app/summary_cache.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <tuple>
#include <utility>

namespace penstock {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMostUsersRemembered = 64;
constexpr Duration kSummaryInterval = 2s;
/// Counting a large backlog must not take the lock from the work itself.
constexpr int kIdleToBusy = 100;
constexpr Duration kLookInterval = 100ms;

uint32_t cache_key(const spool::Caller& caller) {
  return spool::is_administrator(caller.user.uid) ? 0 : caller.user.uid;
}

}  // namespace

Result<spool::Summary> SummaryCache::refresh(const spool::Caller& caller) {
  const Instant began = steady_time();
  Result<spool::Summary> summary = admin_.summary(caller);
  const Instant now = steady_time();
  const Lock lock(mutex_);
  if (cache_key(caller) == 0)
    next_sample_ = now + std::clamp<Duration>((now - began) * kIdleToBusy, kSummaryInterval, 1min);
  if (!summary) return summary;
  if (last_.size() > kMostUsersRemembered) last_.erase(std::next(last_.begin()), last_.end());
  last_[cache_key(caller)] = {.summary = *summary, .taken_ns = wall_time_ns()};
  return summary;
}

void SummaryCache::sample(const spool::Caller& caller) {
  const Lock lock(mutex_);
  if (steady_time() < next_sample_) return;
  next_sample_ = Instant::max();
  // Whoever asks next gets the error.
  thread_.submit([this, caller] { std::ignore = refresh(caller); });
}

Result<spool::Summary> SummaryCache::await_refresh(const spool::Caller& caller) {
  std::future<Result<spool::Summary>> answer;
  while (true) {
    detector_.look();
    if (detector_.lock_is_stuck()) return fail(ETIMEDOUT, "the spool does not answer.");
    if (!answer.valid()) {
      std::packaged_task<Result<spool::Summary>()> task([this, caller] { return refresh(caller); });
      answer = task.get_future();
      thread_.submit(std::move(task));
    }
    if (answer.wait_for(kLookInterval) == std::future_status::ready) return answer.get();
  }
}

control::Figures SummaryCache::get(const spool::Caller& caller) {
  Result<spool::Summary> fresh = await_refresh(caller);
  if (fresh) return {.summary = std::move(*fresh), .taken_ns = wall_time_ns()};

  const Lock lock(mutex_);
  const auto last = last_.find(cache_key(caller));
  control::Figures figures = last == last_.end() ? control::Figures() : last->second;
  figures.is_stale = true;
  figures.summary.problems.push_back(
      figures.taken_ns == 0 ? fmt::format("its figures are unknown, not zero: {}", fresh.error().message)
                            : fmt::format("its figures are the last known, from {}: {}",
                                          format_time(figures.taken_ns), fresh.error().message));
  return figures;
}

}  // namespace penstock
