#pragma once

#include <cstdint>
#include <map>

#include "app/stall_detector.h"
#include "base/clock.h"
#include "base/mutex.h"
#include "base/result.h"
#include "base/thread_pool.h"
#include "control/snapshot.h"
#include "spool/api/admin.h"

namespace penstock {

/// A spool's summary as it is now or, while the spool is stuck or failing, as it was last. Thread-safe.
class SummaryCache {
 public:
  SummaryCache(spool::Admin& admin, StallDetector& detector) : admin_(admin), detector_(detector) {}

  /// Call it about once a second, so that there is something recent to fall back on. It does not wait.
  void sample(const spool::Caller& caller);
  /// Taken after the call. Callers who see the same and ask at once share one summary.
  control::Figures get(const spool::Caller& caller);
  /// Taken after `since`, and older the more a summary costs.
  control::Figures get_recent(const spool::Caller& caller, Instant since);

 private:
  struct Entry {
    control::Figures figures;
    Instant began;
    Instant recent_until;
  };

  const Entry* find(const spool::Caller& caller, Instant since) REQUIRES(mutex_);
  Result<control::Figures> refresh(const spool::Caller& caller, Instant since) EXCLUDES(mutex_);
  Result<control::Figures> await_refresh(const spool::Caller& caller) EXCLUDES(mutex_);

  spool::Admin& admin_;
  StallDetector& detector_;
  Mutex mutex_;
  std::map<uint32_t, Entry> last_ GUARDED_BY(mutex_);  ///< By user. Administrators share those of root.
  Instant next_sample_ GUARDED_BY(mutex_);
  ThreadPool thread_{"summary", 1};
};

}  // namespace penstock
