#include "spool/dispatch/in_flight.h"

namespace penstock::spool {
namespace {

constexpr Duration kCauseLifetime = std::chrono::seconds(3);
constexpr size_t kMostCauses = 16;

}  // namespace

void InFlight::add(Id step, Lane lane, std::shared_ptr<Progress> progress) {
  steps_[step] = std::move(progress);
  by_lane_.at(static_cast<size_t>(lane)).insert(step);
  postponed_.erase(step);
}

void InFlight::remove(Id step, bool has_left_queue) {
  steps_.erase(step);
  for (std::set<Id>& lane : by_lane_) lane.erase(step);
  ++answers_;
  if (has_left_queue) ++finished_;
}

void InFlight::cancel(Id step) {
  const auto found = steps_.find(step);
  if (found == steps_.end()) return;
  found->second->cancelled = true;
  sender_.post_news();
}

uint64_t InFlight::done_bytes(Id step) const {
  const auto found = steps_.find(step);
  return found == steps_.end() ? 0 : found->second->done_bytes.load();
}

uint64_t InFlight::done_bytes() const {
  uint64_t bytes = 0;
  for (const auto& [id, progress] : steps_) bytes += progress->done_bytes;
  return bytes;
}

void InFlight::note_postponed(Id step, uint32_t uid, const std::string& cause) {
  const Instant now = runtime_.now();
  std::erase_if(causes_last_seen_, [&](const auto& seen) { return now - seen.second > kCauseLifetime; });
  if (causes_last_seen_.empty()) postponed_.clear();  // What is left has been withdrawn.
  postponed_.insert(step);
  if (cause.empty()) return;
  if (causes_last_seen_.size() < kMostCauses || causes_last_seen_.contains({uid, cause}))
    causes_last_seen_[{uid, cause}] = now;
}

std::vector<std::pair<uint32_t, std::string>> InFlight::postponement_causes() const {
  std::vector<std::pair<uint32_t, std::string>> causes;
  for (const auto& [cause, seen] : causes_last_seen_) {
    if (runtime_.now() - seen <= kCauseLifetime) causes.push_back(cause);
  }
  return causes;
}

}  // namespace penstock::spool
