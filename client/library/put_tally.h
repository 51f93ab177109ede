#pragma once

#include <set>
#include <string>

#include "library/put_failures.h"
#include "library/put_sources.h"
#include "penstock/client.h"

namespace penstock::client {

/// How a put stands. It tells the caller's callbacks of each change. For one thread.
class PutTally {
 public:
  explicit PutTally(const FullPutOptions& options) : options_(options) {}

  /// Files that are to come, for the progress report.
  Tally expected;
  /// Files that the walk has met and left for later, whether they are expected or not.
  Tally postponed;
  PutResult result;
  FailedTargets failed;
  /// The targets of a watch that were refused for what has their names. It will try others.
  std::set<std::string> occupied;

  void report_receipt(const Receipt& receipt);
  void report_failure(const Source& source, const std::string& message);
  /// `sending` is what the daemon says of the files that it has.
  void report_progress(Progress sending, uint64_t unanswered_files);
  /// Count a wait between two batches as a part of the put.
  void report_wait(const Progress& progress) const;
  void end_wait(const WaitResult& waited);

 private:
  Progress with_the_rest(Progress waited) const;

  const FullPutOptions& options_;
};

}  // namespace penstock::client
