#pragma once

#include <string>

#include "base/runtime.h"
#include "spool/ledger/alarm.h"
#include "spool/ledger/ledger_file.h"

namespace penstock::spool {

/// Gives the ledger's free pages back to the disk, a slice after each round of the dispatcher and on its
/// thread. A few are left, for the rows that come and go with each file.
class Shrinker {
 public:
  Shrinker(LedgerFile& file, SpoolMutex& mutex, Alarm& dispatcher_alarm, const Runtime& runtime)
      : file_(file), mutex_(mutex), alarm_(dispatcher_alarm), runtime_(runtime) {}

  void advance() EXCLUDES(spool_lock);

 private:
  enum class Phase {
    idle,
    shrinking,
    awaiting_quiet,  ///< To cut the log, which a busy spool would only have to extend again.
  };

  Result<> take_step(bool is_quiet) EXCLUDES(spool_lock);

  LedgerFile& file_;
  SpoolMutex& mutex_;
  Alarm& alarm_;
  const Runtime& runtime_;
  Phase phase_ = Phase::idle;
  Instant next_step_;
  uint64_t commits_seen_ = 0;
  std::string last_failure_;
};

}  // namespace penstock::spool
