#pragma once

#include <atomic>

#include "base/runtime.h"

namespace penstock::testing {

/// Time that passes only when the test says so.
class ManualClock final : public Runtime {
 public:
  Instant now() const override { return Instant(Duration(ns_.load())); }
  void advance(Duration duration) { ns_ += duration.count(); }

 private:
  std::atomic<int64_t> ns_ = 1;
};

}  // namespace penstock::testing
