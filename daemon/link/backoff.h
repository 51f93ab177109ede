#pragma once

#include <algorithm>
#include <cstdint>

#include "base/clock.h"
#include "base/runtime.h"
#include "link/settings.h"

namespace penstock::link {

/// Pauses that double. Their random part keeps the senders of a restarted receiver from returning in step.
class Backoff {
 public:
  Backoff(Runtime& runtime, const Timeouts& timeouts)
      : runtime_(runtime),
        first_(timeouts.first_backoff),
        longest_(timeouts.longest_backoff),
        ceiling_(first_) {}

  Duration next() {
    const auto random = static_cast<uint8_t>(runtime_.random_bytes(1)[0]);
    const Duration pause = ceiling_ - ceiling_ / 2 * random / UINT8_MAX;
    ceiling_ = std::min(2 * ceiling_, longest_);
    return pause;
  }

  void reset() { ceiling_ = first_; }

 private:
  Runtime& runtime_;
  Duration first_;
  Duration longest_;
  Duration ceiling_;
};

}  // namespace penstock::link
