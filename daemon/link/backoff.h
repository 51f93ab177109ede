#pragma once

#include <algorithm>

#include "base/text.h"
#include "link/settings.h"

namespace penstock::link {

/// Pauses that double. Their random part keeps the senders of a restarted receiver from returning in step.
class Backoff {
 public:
  explicit Backoff(const Timeouts& timeouts)
      : first_(timeouts.first_backoff), longest_(timeouts.longest_backoff), ceiling_(first_) {}

  Duration next() {
    const auto random = static_cast<uint8_t>(random_bytes(1)[0]);
    const Duration pause = ceiling_ - ceiling_ / 2 * random / UINT8_MAX;
    ceiling_ = std::min(2 * ceiling_, longest_);
    return pause;
  }

  void reset() { ceiling_ = first_; }

 private:
  Duration first_;
  Duration longest_;
  Duration ceiling_;
};

}  // namespace penstock::link
