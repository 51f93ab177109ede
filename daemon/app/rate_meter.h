#pragma once

#include <chrono>
#include <cstdint>
#include <deque>

#include "base/clock.h"

namespace penstock {

/// How fast a counter has grown over its last few samples. Not thread-safe.
class RateMeter {
 public:
  void sample(Instant now, uint64_t total) {
    if (!samples_.empty() && total < samples_.back().total) samples_.clear();
    samples_.push_back({now, total});
    if (samples_.size() > kSamples) samples_.pop_front();
  }

  uint64_t per_second() const {
    if (samples_.empty() || samples_.back().time == samples_.front().time) return 0;
    const std::chrono::duration<double> span = samples_.back().time - samples_.front().time;
    return static_cast<uint64_t>(static_cast<double>(samples_.back().total - samples_.front().total) /
                                 span.count());
  }

 private:
  static constexpr size_t kSamples = 4;

  struct Sample {
    Instant time;
    uint64_t total = 0;
  };
  std::deque<Sample> samples_;
};

}  // namespace penstock
