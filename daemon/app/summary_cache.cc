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
constexpr Duration kRecentFor = 1s;
constexpr int kRecentToBusy = 50;
constexpr Duration kLookInterval = 100ms;

uint32_t cache_key(const spool::Caller& caller) {
  return spool::is_administrator(caller.user.uid) ? 0 : caller.user.uid;
}

}  // namespace

const SummaryCache::Entry* SummaryCache::find(const spool::Caller& caller, Instant since) {
  const auto found = last_.find(cache_key(caller));
  return found != last_.end() && found->second.began > since ? &found->second : nullptr;
}

Result<control::Figures> SummaryCache::refresh(const spool::Caller& caller, Instant since) {
  Lock lock(mutex_);
  if (const Entry* const entry = find(caller, since)) return entry->figures;
  lock.unlock();
  const Instant began = steady_time();
  Result<spool::Summary> summary = admin_.summary(caller);
  const Instant now = steady_time();
  lock.lock();
  if (cache_key(caller) == 0)
    next_sample_ = now + std::clamp<Duration>((now - began) * kIdleToBusy, kSummaryInterval, 1min);
  if (!summary) return fail(summary.error());
  if (last_.size() > kMostUsersRemembered) last_.erase(std::next(last_.begin()), last_.end());
  Entry& entry = last_[cache_key(caller)];
  entry = {.figures = {.summary = std::move(*summary), .taken_ns = wall_time_ns()},
           .began = began,
           .recent_until = now + std::clamp<Duration>((now - began) * kRecentToBusy, kRecentFor, 1min)};
  return entry.figures;
}

void SummaryCache::sample(const spool::Caller& caller) {
  const Lock lock(mutex_);
  if (steady_time() < next_sample_) return;
  next_sample_ = Instant::max();
  // Whoever asks next gets the error.
  thread_.submit([this, caller] { std::ignore = refresh(caller, steady_time()); });
}

Result<control::Figures> SummaryCache::await_refresh(const spool::Caller& caller) {
  const Instant asked = steady_time();
  std::future<Result<control::Figures>> answer;
  while (true) {
    detector_.look();
    if (detector_.lock_is_stuck()) return fail(ETIMEDOUT, "the spool does not answer.");
    if (!answer.valid()) {
      std::packaged_task<Result<control::Figures>()> task(
          [this, caller, asked] { return refresh(caller, asked); });
      answer = task.get_future();
      thread_.submit(std::move(task));
    }
    if (answer.wait_for(kLookInterval) == std::future_status::ready) return answer.get();
  }
}

control::Figures SummaryCache::get(const spool::Caller& caller) {
  Result<control::Figures> fresh = await_refresh(caller);
  if (fresh) return std::move(*fresh);

  const Lock lock(mutex_);
  const Entry* const last = find(caller, Instant::min());
  control::Figures figures = last == nullptr ? control::Figures() : last->figures;
  figures.is_stale = true;
  figures.summary.problems.push_back(
      figures.taken_ns == 0 ? fmt::format("its figures are unknown, not zero: {}", fresh.error().message)
                            : fmt::format("its figures are the last known, from {}: {}",
                                          format_time(figures.taken_ns), fresh.error().message));
  return figures;
}

control::Figures SummaryCache::get_recent(const spool::Caller& caller, Instant since) {
  Lock lock(mutex_);
  const Entry* const entry = find(caller, since);
  if (entry != nullptr && steady_time() < entry->recent_until) return entry->figures;
  lock.unlock();
  return get(caller);
}

}  // namespace penstock
