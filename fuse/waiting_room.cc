#include "fuse/waiting_room.h"

#include <algorithm>
#include <chrono>
#include <ctime>

#include "base/result.h"

namespace penstock::fuse {
namespace {

/// Between passes while nothing is signalled.
constexpr Duration kQuietInterval = std::chrono::milliseconds(250);
/// Fruitless runs take about a tenth of one core, however many requests wait.
constexpr int kRestPerWaste = 9;
constexpr Duration kLongestRest = std::chrono::seconds(2);

Duration thread_cpu_time() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::nanoseconds(to_ns(time));
}

}  // namespace

void WaitingRoom::add(const void* key, Attempt attempt) {
  const Lock lock(mutex_);
  line_.emplace(arrivals_++, Waiter{key, std::move(attempt)});
  // What it waits for may have been signalled since it looked.
  ++progress_;
  wake_();
}

void WaitingRoom::note_progress() {
  const Lock lock(mutex_);
  const bool is_news = progress_ == progress_at_pass_;
  ++progress_;
  if (is_news && !line_.empty()) wake_();
}

void WaitingRoom::hurry(const void* key) {
  const Lock lock(mutex_);
  const auto found = std::ranges::find(line_, key, [](const auto& place) { return place.second.key; });
  if (found != line_.end()) {
    hurried_.push_back(found->first);
  } else {
    ++progress_;  // It is running, and may be back before it has seen the news.
  }
  wake_();
}

Instant WaitingRoom::next_pass() const {
  const Duration rest = std::min<Duration>(wasted_ * kRestPerWaste, kLongestRest);
  return last_run_ + (progress_ != progress_at_pass_ ? rest : std::max(rest, kQuietInterval));
}

WaitingRoom::Line::node_type WaitingRoom::take_due() {
  while (!hurried_.empty()) {
    Line::node_type place = line_.extract(hurried_.back());
    hurried_.pop_back();
    if (place) return place;
  }
  if (line_.empty()) return {};
  const Instant now = steady_time();
  auto next = line_.lower_bound(pass_next_);
  if (next == line_.end() || next->first >= pass_end_) {
    pass_next_ = pass_end_;
    if (now < next_pass()) return {};
    next = line_.begin();
    pass_end_ = arrivals_;
    progress_at_pass_ = progress_;
    wasted_ = {};
  }
  pass_next_ = next->first + 1;
  last_run_ = now;
  return line_.extract(next);
}

bool WaitingRoom::run_next() {
  Lock lock(mutex_);
  Line::node_type place = take_due();
  lock.unlock();
  if (!place) return false;
  const Duration before = thread_cpu_time();
  if (place.mapped().attempt()) return true;
  const Duration spent = thread_cpu_time() - before;
  lock.lock();
  wasted_ += spent;
  // The run may have stepped aside, and the new reader gone to sleep on an empty room.
  if (line_.empty()) wake_();
  line_.insert(std::move(place));
  return true;
}

std::optional<Duration> WaitingRoom::time_to_next() {
  const Lock lock(mutex_);
  if (line_.empty()) return std::nullopt;
  if (!hurried_.empty() || pass_next_ < pass_end_) return Duration(0);
  return std::max<Duration>(next_pass() - steady_time(), Duration(0));
}

void WaitingRoom::dismiss_all() {
  Lock lock(mutex_);
  const Line line = std::exchange(line_, {});
  lock.unlock();
  for (const auto& [place, waiter] : line) CHECK(waiter.attempt());
}

}  // namespace penstock::fuse
