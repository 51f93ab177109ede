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
  control::Figures get(const spool::Caller& caller);

 private:
  Result<spool::Summary> refresh(const spool::Caller& caller);
  Result<spool::Summary> await_refresh(const spool::Caller& caller);

  spool::Admin& admin_;
  StallDetector& detector_;
  Mutex mutex_;
  std::map<uint32_t, control::Figures> last_
      GUARDED_BY(mutex_);  ///< By user. Administrators share those of root.
  Instant next_sample_ GUARDED_BY(mutex_);
  ThreadPool thread_{"summary", 1};
};

}  // namespace penstock
