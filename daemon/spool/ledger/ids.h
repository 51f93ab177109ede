#pragma once

#include <atomic>

#include "spool/api/types.h"

namespace penstock::spool {

/// Ids start from the epoch, which is synced at each start: they never repeat, even after a power cut.
class Ids {
 public:
  /// Before there is a second thread.
  void start_epoch(uint64_t epoch) {
    first_ = epoch << kEpochShift;
    last_ = first_;
  }
  static uint64_t epoch_of(Id id) { return id >> kEpochShift; }

  /// Thread-safe.
  Id next() { return ++last_; }
  bool is_from_earlier_run(Id id) const { return id < first_; }

 private:
  static constexpr int kEpochShift = 40;

  Id first_ = 0;
  std::atomic<Id> last_ = 0;
};

}  // namespace penstock::spool
