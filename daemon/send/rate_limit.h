#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdint>
#include <utility>

#include "base/clock.h"
#include "base/units.h"

namespace penstock::send {

/// Paces payload: a piece may leave as soon as the earlier ones are paid for. Not thread-safe.
class RateLimit {
 public:
  /// 0: none. A debt run up at the old rate is forgiven.
  void set(uint64_t bytes_per_second, Instant now) {
    if (std::exchange(bytes_per_second_, bytes_per_second) != bytes_per_second) paid_at_ = now;
  }

  /// How long until the next piece may leave.
  Duration delay(Instant now) const { return std::max(paid_at_ - now, Duration(0)); }

  /// Small enough that the flow looks even, and a power of two so that pieces stay aligned.
  uint64_t largest_piece() const {
    return bytes_per_second_ == 0 ? kGiB : std::max(std::bit_floor(bytes_per_second_ / 10), 4 * kKiB);
  }

  void charge(uint64_t bytes, Instant now) {
    if (bytes_per_second_ == 0) return;
    const auto cost = static_cast<int64_t>(bytes * 1'000'000'000 / bytes_per_second_);
    paid_at_ = std::max(paid_at_, now - kSlack) + Duration(cost);
  }

 private:
  /// Time lost to a late timer may be made up, but a pause earns no more than this.
  static constexpr Duration kSlack = std::chrono::milliseconds(50);

  uint64_t bytes_per_second_ = 0;
  Instant paid_at_;
};

}  // namespace penstock::send
