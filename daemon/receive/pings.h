#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <optional>

#include "base/result.h"
#include "wire/messages.h"

namespace penstock::receive {

/// Which Pings one link needs, has sent and has had answered. Plain arithmetic, with no I/O and no clock.
///
/// A change takes effect only after the answer to a Ping that was sent after its temporary or its guard came
/// to exist. A sender answers only on its current link, and has any other receiver fence what went
/// unanswered. So either this receiver gets no answer, or its successor finds the temporary or the guard.
class Pings {
 public:
  /// The number of a Ping that has yet to be sent.
  uint64_t ask() {
    wanted_ = sent_ + 1;
    return wanted_;
  }

  /// The Ping to send now, if any.
  std::optional<wire::Ping> take_due() {
    if (wanted_ <= sent_ || sent_ - answered_ >= kMaxUnanswered) return std::nullopt;
    sent_ = wanted_;
    return wire::Ping{sent_};
  }

  Result<> note(const wire::Pong& pong) {
    if (pong.number > sent_) return fail(EPROTO, "the peer answered a ping that was not sent");
    answered_ = std::max(answered_, pong.number);
    return {};
  }

  bool is_answered(uint64_t number) const { return number <= answered_; }

 private:
  /// With only one, a change that just missed it would wait for two round trips.
  static constexpr uint64_t kMaxUnanswered = 4;

  uint64_t wanted_ = 0;
  uint64_t sent_ = 0;
  uint64_t answered_ = 0;
};

}  // namespace penstock::receive
