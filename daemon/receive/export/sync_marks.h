#pragma once

#include <sys/types.h>

#include <algorithm>
#include <cstdint>
#include <map>

#include "base/mutex.h"

namespace penstock::receive {

/// When the latest successful sync of each whole file system began. Thread-safe.
class SyncMarks {
 public:
  bool covers(dev_t device, int64_t changed_ns) EXCLUDES(mutex_) {
    const Lock lock(mutex_);
    return changed_ns <= began_ns_[device];
  }

  void note(dev_t device, int64_t began_ns) EXCLUDES(mutex_) {
    const Lock lock(mutex_);
    began_ns_[device] = std::max(began_ns_[device], began_ns);
  }

 private:
  Mutex mutex_;
  std::map<dev_t, int64_t> began_ns_ GUARDED_BY(mutex_);
};

}  // namespace penstock::receive
