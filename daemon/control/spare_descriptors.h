#pragma once

#include <utility>
#include <vector>

#include "base/fd.h"
#include "base/mutex.h"
#include "base/result.h"

namespace penstock::control {

/// Descriptors that are held only to be closed, so that a daemon which has run out of them can still accept a
/// client and say so. Thread-safe.
class SpareDescriptors {
 public:
  SpareDescriptors() { refill(); }

  /// As far as the process's limit allows.
  void refill() {
    const Lock lock(mutex_);
    while (spares_.size() < kCount) {
      Result<Fd> spare = open_path("/", O_PATH);
      if (!spare) return;
      spares_.push_back(std::move(*spare));
    }
  }

  /// False if none was left.
  bool release_one() {
    const Lock lock(mutex_);
    if (spares_.empty()) return false;
    spares_.pop_back();
    return true;
  }

  bool empty() {
    const Lock lock(mutex_);
    return spares_.empty();
  }

 private:
  static constexpr size_t kCount = 8;

  Mutex mutex_;
  std::vector<Fd> spares_ GUARDED_BY(mutex_);
};

}  // namespace penstock::control
