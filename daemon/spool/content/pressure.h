#pragma once

#include <cstdint>
#include <utility>

#include "base/clock.h"
#include "spool/ledger/alarm.h"
#include "spool/ledger/spool_lock.h"

namespace penstock::spool {

/// What the requests that wait for space ask of Overflow, and what that has found.
class Pressure {
 public:
  enum class Need {
    none,
    copies,  ///< Give up the copies of delivered files that are open.
    blocks,  ///< Send blocks out of the spool as well: nothing else can free any space.
  };

  explicit Pressure(Alarm& dispatcher_alarm) : alarm_(dispatcher_alarm) {}

  void ask(Need need) REQUIRES(spool_lock) {
    if (need <= need_) return;
    need_ = need;
    alarm_.ring_now();
  }
  Need need() const REQUIRES(spool_lock) { return need_; }
  void end_need() REQUIRES(spool_lock) { need_ = Need::none; }

  /// While Overflow is at work, space may come free though no block is on its way any more.
  void set_relieving(bool is_relieving) REQUIRES(spool_lock) { is_relieving_ = is_relieving; }
  bool is_relieving() const REQUIRES(spool_lock) { return is_relieving_; }

  void note_nothing_can_leave(uint64_t used_bytes, Instant now) REQUIRES(spool_lock) {
    searched_at_bytes_ = used_bytes;
    believed_until_ = now + kBelief;
  }
  bool can_nothing_leave(uint64_t used_bytes, Instant now) const REQUIRES(spool_lock) {
    return used_bytes == searched_at_bytes_ && now < believed_until_;
  }

 private:
  /// Long enough for each parked request to hear of it.
  static constexpr Duration kBelief = std::chrono::seconds(3);

  Alarm& alarm_;
  Need need_ GUARDED_BY(spool_lock) = Need::none;
  bool is_relieving_ GUARDED_BY(spool_lock) = false;
  uint64_t searched_at_bytes_ GUARDED_BY(spool_lock) = 0;
  Instant believed_until_ GUARDED_BY(spool_lock);
};

}  // namespace penstock::spool
