#include "send/known_storage.h"

#include <algorithm>
#include <sstream>

#include "link/settings.h"

namespace penstock::send {
namespace {

/// Only a `to` that is changed again and again gets this far.
constexpr size_t kMostAddresses = 4 * link::kMaxWorkers;

}  // namespace

KnownStorage::KnownStorage(std::string_view stored, const std::string& last_address) {
  std::istringstream lines{std::string(stored)};
  for (std::string address, mark; std::getline(lines, address, ' ') && std::getline(lines, mark);)
    marks_[address] = mark;
  if (marks_.empty() && !last_address.empty()) marks_[last_address] = "";
}

std::string KnownStorage::encode() const {
  std::string text;
  for (const auto& [address, mark] : marks_) text.append(address).append(" ").append(mark).append("\n");
  return text;
}

bool KnownStorage::knows(const std::string& mark) const {
  return !mark.empty() &&
         std::ranges::any_of(marks_, [&](const auto& known) { return known.second == mark; });
}

bool KnownStorage::admits(const Claim& claim, bool is_only_address) const {
  if (is_only_address || marks_.empty() || knows(claim.mark)) return true;
  // Where one of the two has no mark to compare, it must be the same address or the same receiver.
  const auto own = marks_.find(claim.address);
  if (own != marks_.end() && own->second.empty()) return true;
  const bool has_marks = std::ranges::any_of(marks_, [](const auto& known) { return !known.second.empty(); });
  return claim.is_last_receiver && (claim.mark.empty() || !has_marks);
}

bool KnownStorage::use(const Claim& claim) {
  const auto own = marks_.find(claim.address);
  if (claim.mark.empty() && own != marks_.end()) return false;
  const bool is_known = knows(claim.mark) || (own != marks_.end() && own->second.empty());
  const bool starts_anew = !is_known || marks_.size() >= kMostAddresses;
  if (starts_anew) marks_.clear();
  add(claim);
  return starts_anew;
}

void KnownStorage::remove(const Claim& claim) {
  std::erase_if(marks_, [&](const auto& known) {
    return known.first == claim.address || (!claim.mark.empty() && known.second == claim.mark);
  });
}

}  // namespace penstock::send
