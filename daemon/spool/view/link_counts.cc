#include "spool/view/link_counts.h"

#include <sys/stat.h>

#include <algorithm>

namespace penstock::spool {

bool is_drained(Transaction& tx) { return !tx.steps.previous(kLastId) && !tx.names.next_due(); }

/// Forgetting too early only leaves a count too high for a moment.
void LinkCounts::forget_if_outdated(Transaction& tx) {
  constexpr size_t kMostCounted = 65536;
  if (std::max(identities_.size(), links_.size()) < kMostCounted && !is_drained(tx)) return;
  identities_.clear();
  links_.clear();
}

void LinkCounts::note_sighting(Transaction& tx, Id node, const Sighting& seen) {
  if (seen.links < 2 || S_ISDIR(seen.attributes.mode)) return;
  forget_if_outdated(tx);
  identities_.emplace(node, seen.identity);
  links_.emplace(seen.identity, seen.links);
}

void LinkCounts::note_removal(Id node) {
  if (const auto entry = identities_.extract(node)) {
    uint32_t& links = links_.at(entry.mapped());
    links -= std::min(links, 1U);
  }
}

uint32_t LinkCounts::of(Transaction& tx, const Sighting& seen) {
  if (!links_.contains(seen.identity)) return seen.links;
  forget_if_outdated(tx);
  const auto found = links_.find(seen.identity);
  return found == links_.end() ? seen.links : std::clamp(found->second, std::min(seen.links, 1U), seen.links);
}

}  // namespace penstock::spool
