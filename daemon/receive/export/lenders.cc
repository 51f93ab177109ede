#include "receive/export/lenders.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string>
#include <vector>

#include "base/mutex.h"

namespace penstock::receive {
namespace {

/// Forgetting one costs an overtaken request a refusal, and its next attempt names the new owner.
constexpr size_t kMaxHandovers = 16384;
constexpr size_t kMaxOwnersOfOne = 16;

}  // namespace

void Handovers::note(FileId directory, uint32_t from, uint32_t to) {
  const Lock lock(mutex_);
  std::vector<uint32_t>& owners = owners_[directory];
  if (owners.empty()) oldest_first_.push_back(directory);
  // Otherwise somebody else has changed it since, or it is a new one with the old inode number.
  if (owners.empty() || owners.back() != from) owners = {from};
  if (owners.size() == kMaxOwnersOfOne) owners.erase(owners.begin());
  owners.push_back(to);
  if (oldest_first_.size() <= kMaxHandovers) return;
  owners_.erase(oldest_first_.front());
  oldest_first_.pop_front();
}

std::vector<uint32_t> Handovers::before(FileId directory, uint32_t owner) const {
  const Lock lock(mutex_);
  const auto found = owners_.find(directory);
  if (found == owners_.end()) return {};
  const std::vector<uint32_t>& owners = found->second;
  const auto latest = std::find(owners.rbegin(), owners.rend(), owner);
  if (latest == owners.rend()) return {};
  return {std::next(latest), owners.rend()};
}

bool Lenders::have_handed_over(FileId directory, const std::string& path, uint32_t owner) const {
  return std::ranges::any_of(handovers->before(directory, owner),
                             [&](uint32_t former) { return former == user || has(path, former); });
}

}  // namespace penstock::receive
