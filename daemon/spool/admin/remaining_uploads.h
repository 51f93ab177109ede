#pragma once

#include <vector>

#include "spool/admin/scope.h"
#include "spool/dispatch/in_flight.h"
#include "spool/ledger/transaction.h"

namespace penstock::spool {

/// How many files some scopes have in the queue, for a progress bar. It counts once, a page at a time, and is
/// then kept up to date. No wait ends on its word.
class RemainingUploads {
 public:
  RemainingUploads(const Scopes& scopes, Id ticket);

  /// Returns whether there is more to count.
  bool count_on(Transaction& tx);
  void note(const StepChange& change);
  /// Less what has been sent of large files.
  FileCount count(Transaction& tx, const InFlight& in_flight) const REQUIRES(spool_lock);

 private:
  bool is_counted(const Step& step) const;

  const Id ticket_;
  std::vector<PathRange> ranges_;  ///< Ascending, and apart.
  size_t ranges_counted_ = 0;
  StepKey counted_up_to_;  ///< In the next range.
  FileCount count_;
};

}  // namespace penstock::spool
