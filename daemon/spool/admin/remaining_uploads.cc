#include "spool/admin/remaining_uploads.h"

#include <algorithm>
#include <utility>

#include "spool/ledger/ledger.h"

namespace penstock::spool {

RemainingUploads::RemainingUploads(const Scopes& scopes, Id ticket) : ticket_(ticket) {
  std::vector<PathRange> all;
  for (const Scope& scope : scopes) {
    for (const std::string& path : scope.paths())
      all.push_back(scope.is_directory() ? PathRange::below(path) : PathRange::only(path));
  }
  std::ranges::sort(all, {}, &PathRange::low);
  for (PathRange& range : all) {
    if (ranges_.empty() || !ranges_.back().contains(range.low)) ranges_.push_back(std::move(range));
  }
}

bool RemainingUploads::count_on(Transaction& tx) {
  if (ranges_counted_ == ranges_.size()) return false;
  const PathRange& range = ranges_[ranges_counted_];
  counted_up_to_ = std::max(counted_up_to_, StepKey{range.low});
  // These rows are not loaded, so more fit into a slice.
  StepRows::Uploads page =
      tx.steps.count_uploads(counted_up_to_, range.high, ticket_, 8 * Ledger::kRowsPerSlice);
  count_ += page.count;
  counted_up_to_ = page.last.value_or(StepKey{range.high});
  if (!page.last) ++ranges_counted_;
  return true;
}

bool RemainingUploads::is_counted(const Step& step) const {
  if (step.kind != OperationKind::file || step.change_id > ticket_) return false;
  const auto above = std::ranges::upper_bound(ranges_, step.path, {}, &PathRange::low);
  return above != ranges_.begin() && std::prev(above)->contains(step.path) &&
         std::tie(step.path, step.id) <= std::tie(counted_up_to_.path, counted_up_to_.id);
}

void RemainingUploads::note(const StepChange& change) {
  if (change.after && is_counted(*change.after)) count_ += {1, change.after->size_bytes};
  if (change.before && is_counted(*change.before)) {
    --count_.files;
    count_.bytes -= change.before->size_bytes;
  }
}

FileCount RemainingUploads::count(Transaction& tx, const InFlight& in_flight) const {
  FileCount count = count_;
  for (const Id id : in_flight.in(Lane::large)) {
    if (is_counted(tx.steps.get(id))) count.bytes -= std::min(count.bytes, in_flight.done_bytes(id));
  }
  return count;
}

}  // namespace penstock::spool
