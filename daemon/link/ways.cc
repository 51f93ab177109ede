#include "link/ways.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <tuple>
#include <utility>

namespace penstock::link {
namespace {

/// A strand that breaks costs the link, and a large file then has to be read again at both ends. So a way
/// that keeps breaking is paused for twice as long each time, up to this many of the longest backoffs: an
/// hour.
constexpr int kLongestBreakPause = 720;

}  // namespace

Ways::Ways(std::vector<Address> addresses, const Timeouts& timeouts)
    : timeouts_(timeouts), records_(addresses.size()) {
  CHECK(!addresses.empty());
  for (Address& address : addresses)
    ways_.push_back({.address = std::move(address), .sent_bytes = std::make_shared<std::atomic<uint64_t>>()});
}

std::vector<std::vector<size_t>> Ways::order() const {
  std::vector<size_t> sorted(ways_.size());
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::sort(sorted, {}, [this](size_t way) {
    return std::tuple(records_[way].failure, !records_[way].was_in_link, way);
  });
  std::vector<std::vector<size_t>> groups(1);
  for (const size_t way : sorted) {
    if (records_[way].failure != 0) groups.emplace_back();
    groups.back().push_back(way);
  }
  return groups;
}

void Ways::begin_link(size_t way, size_t strands, uint64_t listener) {
  end_link();
  // After a restart of the receiver, the strand that broke first was no worse than the others.
  const bool is_new_listener = std::exchange(listener_, listener) != listener;
  for (size_t other = 0; other < ways_.size(); ++other) {
    Record& record = records_[other];
    record.was_in_link = false;
    if (is_new_listener) record = {.failure = record.failure};
    if (ways_[other].state == Way::State::other_receiver) ways_[other].state = Way::State::unused;
  }
  lead_ = way;
  most_strands_ = strands;
  has_culprit_ = false;
  records_[way].joining = 1;
  note_joined(way);
}

void Ways::end_link() {
  most_strands_ = 0;
  for (Record& record : records_) record.joining = 0;
  for (Way& way : ways_) {
    way.strands = 0;
    if (way.state == Way::State::in_use) way.state = Way::State::unused;
  }
}

std::vector<size_t> Ways::shares() const {
  std::vector<size_t> shares(ways_.size());
  for (size_t way = lead_, left = most_strands_; left > 0; way = (way + 1) % ways_.size()) {
    if (way != lead_ && ways_[way].state == Way::State::other_receiver) continue;
    ++shares[way];
    --left;
  }
  return shares;
}

std::optional<size_t> Ways::take_turn(Instant now) {
  const std::vector<size_t> wanted = shares();
  size_t strands = 0;
  for (size_t way = 0; way < ways_.size(); ++way) strands += ways_[way].strands + records_[way].joining;
  for (size_t way = 0; way < ways_.size() && strands < most_strands_; ++way) {
    Record& record = records_[way];
    if (ways_[way].strands + record.joining >= wanted[way] || record.paused_until > now) continue;
    if (ways_[way].state != Way::State::in_use && record.joining > 0) continue;  // One finds out for all.
    ++record.joining;
    return way;
  }
  return std::nullopt;
}

std::optional<Instant> Ways::next_turn(Instant now) const {
  std::optional<Instant> next;
  for (const Record& record : records_) {
    if (most_strands_ > 0 && record.paused_until > now)
      next = std::min(next.value_or(Instant::max()), record.paused_until);
  }
  return next;
}

void Ways::note_joined(size_t way) {
  --records_[way].joining;
  records_[way].was_in_link = true;
  forgive(way);
  ++ways_[way].strands;
  ways_[way].state = Way::State::in_use;
}

void Ways::note_other_receiver(size_t way) {
  --records_[way].joining;
  forgive(way);
  // A name that stands for several receivers has just led to another, and may not do so next time.
  if (ways_[way].strands > 0) {
    records_[way].paused_until = Instant::max();
    return;
  }
  ways_[way].state = Way::State::other_receiver;
}

void Ways::note_not_joined(size_t way, const Error& cause, Instant now) {
  --records_[way].joining;
  note_unreachable(way, cause, now);
}

void Ways::note_unreachable(size_t way, const Error& cause, Instant now) {
  Duration& length = records_[way].retry_pause;
  length = std::clamp(2 * length, timeouts_.first_backoff, timeouts_.longest_backoff);
  pause(way, cause, now + length);
}

void Ways::note_broken(size_t way, const Error& cause, Instant now) {
  Record& record = records_[way];
  const Duration longest = kLongestBreakPause * timeouts_.longest_backoff;
  if (now - std::exchange(record.broken_at, now) > 2 * longest) record.break_pause = {};
  record.break_pause = std::clamp(2 * record.break_pause, timeouts_.longest_backoff, longest);
  has_culprit_ = true;
  ways_[way].strands = 0;
  pause(way, cause, now + record.break_pause);
}

void Ways::note_link_failed(const Error& cause, Instant now) {
  end_link();
  if (std::exchange(has_culprit_, true)) return;
  for (size_t way = 0; way < ways_.size(); ++way) {
    if (records_[way].was_in_link) note_unreachable(way, cause, now);
  }
}

void Ways::pause(size_t way, const Error& cause, Instant until) {
  records_[way].failure = ++failures_;
  records_[way].paused_until = std::max(records_[way].paused_until, until);
  ways_[way].problem = cause.message;
  if (ways_[way].strands == 0) ways_[way].state = Way::State::paused;
}

void Ways::forgive(size_t way) {
  Record& record = records_[way];
  record.failure = 0;
  record.paused_until = {};
  record.retry_pause = {};
  ways_[way].problem.clear();
}

}  // namespace penstock::link
