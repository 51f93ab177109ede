#include "library/comparer.h"

#include <algorithm>

namespace penstock::client {
namespace {

/// The daemon ends a connection that is idle for long, as this one is while large files are sent.
constexpr Duration kLongestIdling = std::chrono::minutes(1);

}  // namespace

bool Comparer::has_room(const Stamp& stamp) const {
  return static_cast<size_t>(batch_.stamps_size()) < Stamp::kMost &&
         batch_bytes_ + stamp.bytes() <= Stamp::kMostBytes;
}

void Comparer::add(Stamp stamp) {
  batch_bytes_ += stamp.bytes();
  protocol::Stamp& added = *batch_.add_stamps();
  added.set_path(std::move(stamp.path));
  added.set_mode(stamp.mode);
  added.set_size_bytes(stamp.size_bytes);
  added.set_mtime_ns(stamp.mtime_ns);
  if (!stamp.target.empty()) added.set_target(std::move(stamp.target));
}

void Comparer::send() {
  if (batch_.stamps().empty()) return;
  if (steady_time() - last_sent_ > kLongestIdling) {
    while (!sizes_out_.empty() && await_answer()) {
    }
    call_.reset();
  }
  if (!call_) call_.emplace(gateway_.socket);
  call_->send(batch_, gateway_.deadline);  // If it is too late, so is the answer.
  last_sent_ = steady_time();
  sizes_out_.push_back(batch_.stamps_size());
  batch_.clear_stamps();
  batch_bytes_ = 0;
}

bool Comparer::await_answer() {
  while (!protocol::has_passed(gateway_.deadline)) {
    const std::optional<protocol::Reply> reply = call_->next(gateway_.deadline);
    if (!reply) break;
    if (!reply->has_likenesses()) {
      on_delay_(*reply);
      continue;
    }
    if (reply->likenesses().size() != sizes_out_.front())
      throw Error(EPROTO, "the daemon has compared other names");
    sizes_out_.pop_front();
    std::ranges::transform(reply->likenesses(), std::back_inserter(answers_.emplace_back()), likeness_of);
    return true;
  }
  return false;
}

std::optional<std::vector<Likeness>> Comparer::receive() {
  if (answers_.empty() && !await_answer()) return std::nullopt;
  std::vector<Likeness> answer = std::move(answers_.front());
  answers_.pop_front();
  return answer;
}

std::optional<std::vector<Likeness>> Comparer::compare_all(std::vector<Stamp> stamps) {
  std::vector<Likeness> all;
  for (auto next = stamps.begin(); next != stamps.end();) {
    do {
      add(std::move(*next++));
    } while (next != stamps.end() && has_room(*next));
    send();
    const std::optional<std::vector<Likeness>> answer = receive();
    if (!answer) return std::nullopt;
    all.insert(all.end(), answer->begin(), answer->end());
  }
  return all;
}

}  // namespace penstock::client
